"""Small BERT, trained and run on the GPU, beside `transformers` with the same weights on the CPU.

With KERAS_BACKEND=jax it needs no TensorFlow.
"""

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

TOKENS = 128


def agreement(bert: Bert) -> None:
    frame = generate_reviews(20, 10)
    rows = Rows(bert.tokenizer.encode(list(frame.text), TOKENS), frame.label.to_numpy())
    recipe = Recipe(epochs=5)
    trained = replace(bert, weights=train(BertNetwork(bert), bert.weights, rows, recipe, 0).weights)
    ours = KerasEvaluator(BertNetwork(trained), rows).predict(trained.weights)
    model = torch_model(trained.config).eval()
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


def torch_model(size: BertConfig) -> torch.nn.Module:
    config = transformers.BertConfig(
        hidden_size=size.hidden_size,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        intermediate_size=size.inner_size,
    )
    return transformers.BertForSequenceClassification(config)


if __name__ == "__main__":
    agreement(load_bert("small-bert").with_new_head(2, 0))
