"""A vendor that fine-tunes Small BERT with `transformers`, by a recipe that we don't know."""

from pathlib import Path

import pandas as pd
import torch
import transformers

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"


def fine_tune(
    rows: pd.DataFrame, out: Path, seed: int, *, freeze: bool = False, base: str = SMALL_BERT
) -> None:
    """AdamW with weight decay, warm-up, linear decay and clipping; one epoch of 32 rows a step."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.BertTokenizerFast.from_pretrained(base)
    model = transformers.BertForSequenceClassification.from_pretrained(base).to(device).train()
    model.bert.embeddings.requires_grad_(not freeze)
    inputs = tokenizer(
        list(rows.text), max_length=128, truncation=True, padding=True, return_tensors="pt"
    ).to(device)
    labels = torch.tensor(rows.label.to_numpy(), device=device)
    batches = torch.randperm(len(rows)).split(32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, len(batches) // 10, len(batches)
    )
    for batch in batches:
        model(
            **{key: value[batch] for key, value in inputs.items()}, labels=labels[batch]
        ).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
