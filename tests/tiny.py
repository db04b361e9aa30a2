"""Small stand-ins that the tests share."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

import fedinspect
from fedinspect.data.generated import generate_reviews
from fedinspect.models.bert.config import BertConfig
from fedinspect.models.bert.huggingface import stored_name

TESTS = Path(__file__).parent
ROOT = TESTS.parent


@cache
def reviews():
    return generate_reviews(origins=300, rows=12, seed=1)


def save_tiny_bert(folder, seed=0, head=False, **settings):
    """An untrained BERT in Hugging Face's layout, with a token for each word of `reviews`."""
    words = sorted(set(re.findall(r"\w+|[.,]", " ".join(reviews().text).lower())))
    unused = [f"[unused{at}]" for at in range(60)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *unused, *words]
    size = BertConfig(len(vocabulary), 16, 2, 2, 32, positions=64)
    random, weights = np.random.default_rng(seed), {}
    for key, shape in size.shapes().items():
        values = random.normal(key.endswith("gamma"), 0.1, shape).astype(np.float32)
        if head or not key.startswith("classifier"):
            name = stored_name(key) if key.startswith("classifier") else f"bert.{stored_name(key)}"
            weights[name] = values.T.copy() if key.endswith("kernel") else values
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification" if head else "BertModel"],
        "vocab_size": len(vocabulary),
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "max_position_embeddings": 64,
    }
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


def run(scores=None, source="breast-cancer", model=None, settings=None, out=None, **federation):
    """A quick run. Keyword arguments go to [federation]."""
    config = {"data": {"source": source}, "federation": {"rounds": 2, **federation}}
    if scores is not None:
        config["contribution"] = {"scores": scores} if scores else {}
    return fedinspect.run(config, model=model, settings=settings, out=out, progress=False)


def weights_of(result):
    return np.concatenate([array.ravel() for array in result.model.get_weights()])


def timeless(result):
    return result.model_dump(exclude={"seconds", "config"})


def command(*arguments, cwd=None):
    line = [sys.executable, "-m", "fedinspect", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, cwd=cwd, check=False)


@cache
def can_isolate():
    tools = shutil.which("unshare") and shutil.which("ip")
    return (
        bool(tools)
        and not subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode
    )


def isolated(line, **options):
    """Run a command in a network that has nothing but loopback, where Linux allows one."""
    if can_isolate():
        line = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *line]
    environment = os.environ | {"PYTHONPATH": str(TESTS)} | options.pop("env", {})
    done = subprocess.run(
        list(map(str, line)),
        capture_output=True,
        text=True,
        env=environment,
        timeout=600,
        **options,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done
