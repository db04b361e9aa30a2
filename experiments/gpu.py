"""On one GPU: agreement with the CPU, and training speed beside a PyTorch loop of the same model.

With KERAS_BACKEND=jax it needs no TensorFlow.
"""

import statistics
import sys
import time
from dataclasses import replace

import numpy as np
import torch
import transformers

from fedinspect.arrays import Rows
from fedinspect.data.generated import generate_reviews
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.config import BertConfig
from fedinspect.models.bert.huggingface import stored_name
from fedinspect.models.bert.loading import load_bert
from fedinspect.models.bert.network import BertNetwork
from fedinspect.models.keras.evaluation import KerasEvaluator
from fedinspect.models.keras.training import Recipe, train

BATCH, TOKENS = 16, 128


def agreement(bert: Bert) -> None:
    frame = generate_reviews(20, 10)
    rows = Rows(bert.tokenizer.encode(list(frame.text), TOKENS), frame.label.to_numpy())
    trained = replace(
        bert, weights=train(BertNetwork(bert), bert.weights, rows, Recipe(epochs=5), 0).weights
    )
    ours = KerasEvaluator(BertNetwork(trained), rows).predict(trained.weights)
    model = torch_model(trained.config, dropout=0).eval()
    model.load_state_dict(
        {
            ("" if key.startswith("classifier") else "bert.") + stored_name(key): torch.tensor(
                array.T if key.endswith("kernel") else array
            )
            for key, array in trained.arrays.items()
        }
    )
    ids = torch.tensor(rows.x).long()
    theirs = model(ids.clamp(min=0), ids >= 0).logits.log_softmax(1).detach().numpy()
    print(f"log probabilities differ from the CPU's by {np.abs(ours - theirs).max():.1e}")


def torch_model(size: BertConfig, dropout: float = 0.1) -> torch.nn.Module:
    config = transformers.BertConfig(
        hidden_size=size.hidden_size,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        intermediate_size=size.inner_size,
        hidden_dropout_prob=dropout,
    )
    return transformers.BertForSequenceClassification(config)


def speed(name: str, bert: Bert, steps: int, precision: str) -> None:
    """A client's round: weights in from the host, a fresh Adam, `steps` batches, weights out."""
    random = np.random.default_rng(0)
    rows = Rows(
        random.integers(1000, 30000, (steps * BATCH, TOKENS), np.int32),
        random.integers(2, size=steps * BATCH),
    )
    network, model = BertNetwork(bert, precision), torch_model(bert.config).cuda().train()
    start = {key: value.cpu() for key, value in model.state_dict().items()}

    def theirs() -> None:
        model.load_state_dict(start)
        optimizer = torch.optim.Adam(model.parameters(), 1e-5, fused=True)
        x, y = torch.tensor(rows.x).cuda().long(), torch.tensor(rows.y).cuda()
        for batch in torch.randperm(len(y), device="cuda").split(BATCH):
            with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bfloat16"):
                loss = model(x[batch], labels=y[batch]).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        [value.cpu() for value in model.state_dict().values()]

    contenders = {
        "PyTorch": theirs,
        "ours": lambda: train(network, bert.weights, rows, Recipe(learning_rate=1e-5), 0),
    }
    rates: dict[str, list[float]] = {key: [] for key in contenders}
    for _ in range(4):
        for key, work in contenders.items():
            began = time.perf_counter()
            work()
            rates[key].append(len(rows) / (time.perf_counter() - began))
    medians = {key: statistics.median(values[1:]) for key, values in rates.items()}
    spreads = {
        key: f"{medians[key]:.0f} ({min(v[1:]):.0f} to {max(v[1:]):.0f})"
        for key, v in rates.items()
    }
    print(
        f"{name}, {precision}: rows a second {spreads}, "
        f"ratio {medians['ours'] / medians['PyTorch']:.2f}",
        flush=True,
    )


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")  # TF32, which XLA uses too
    small = load_bert(sys.argv[1] if len(sys.argv) > 1 else "small-bert").with_new_head(2, 0)
    agreement(small)
    size = BertConfig(30522, 768, 12, 12, 3072)
    random = np.random.default_rng(0)
    arrays = {
        key: random.normal(key.endswith("gamma"), 0.02, shape)
        for key, shape in size.shapes().items()
    }
    base = Bert.from_arrays("BERT-base", size, arrays, small.tokenizer)
    for precision in ("float32", "bfloat16"):
        speed("Small BERT", small, 200, precision)
        speed("BERT-base, random weights", base, 100, precision)
