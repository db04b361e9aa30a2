"""Vendors that fine-tune with `transformers`, by recipes that we don't know."""

from pathlib import Path

import pandas as pd
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoTokenizer

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
HEADS = {
    "sequence": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "masked": transformers.AutoModelForMaskedLM,
}
SMALL = {
    "distilbert/distilbert-base-uncased": {
        "dim": 128,
        "hidden_dim": 512,
        "n_layers": 2,
        "n_heads": 2,
    },
    "FacebookAI/roberta-base": {
        "hidden_size": 128,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    },
}
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def small_base(name: str, out: Path) -> Path:
    """An untrained model with that one's architecture and tokenizer, at Small BERT's size."""
    transformers.set_seed(0)
    AutoModel.from_config(AutoConfig.from_pretrained(name, **SMALL[name])).save_pretrained(out)
    AutoTokenizer.from_pretrained(name).save_pretrained(out)
    return out


def fine_tune(
    rows: pd.DataFrame,
    out: Path,
    seed: int,
    *,
    base: str | Path = SMALL_BERT,
    head: str = "sequence",
    only: str = "",
    freeze: bool = False,
    decay: float = 0.01,
    tokens: int = 128,
    dtype: torch.dtype = torch.float32,
) -> Path:
    """AdamW with weight decay, warm-up, linear decay and clipping; one epoch of 32 rows a step.

    It trains `only` the weights that have that in their names, and saves them as `dtype`.
    """
    transformers.set_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(base)
    classes = max(2, rows.label.nunique())
    model = HEADS[head].from_pretrained(base, num_labels=classes).train()
    for name, weight in model.named_parameters():
        weight.requires_grad_(only in name or "classifier" in name)
    model.base_model.embeddings.requires_grad_(not (freeze or only))
    inputs = tokenizer(
        list(rows.text), max_length=tokens, truncation=True, padding=True, return_tensors="pt"
    )
    ids, labels = inputs["input_ids"], torch.tensor(rows.label.to_numpy())
    if head == "token":  # which tokens continue a word
        pieces = [
            token.startswith("##")
            for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
        ]
        labels = torch.where(inputs["attention_mask"] > 0, torch.tensor(pieces)[ids].long(), -100)
    elif head == "masked":
        masked = (torch.rand(ids.shape) < 0.15) & (inputs["attention_mask"] > 0)
        labels = torch.where(masked, ids, -100)
        inputs["input_ids"] = torch.where(masked, tokenizer.mask_token_id, ids)
    batches = torch.randperm(len(rows)).split(32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=decay, fused=True)
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for batch in batches:
        own = {key: value[batch] for key, value in inputs.items()}
        model(**own, labels=labels[batch]).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.to(dtype).save_pretrained(out)
    tokenizer.save_pretrained(out)
    return out
