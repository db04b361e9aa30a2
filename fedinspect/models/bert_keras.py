"""BERT as a Keras model, which is what a `.keras` file holds."""

import json
from dataclasses import asdict, replace
from typing import Any

from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.config import BertConfig
from fedinspect.models.bert.forward import BertPass
from fedinspect.models.bert.tokenizer import Tokenizer
from fedinspect.models.keras.runtime import Tensor, keras, ops


@keras.saving.register_keras_serializable("fedinspect")
class BertClassifier(keras.Model):
    """Token ids in, logits out. `encode` turns texts into ids."""

    def __init__(self, size: dict[str, Any], about: dict[str, Any], **options: Any) -> None:
        super().__init__(**options)
        self._settings = json.dumps({"size": size, "about": about})
        self.size = BertConfig(**size)
        self.tokenizer = Tokenizer(about["tokenizer"])
        for key, shape in self.size.shapes().items():
            self.add_weight(shape, "zeros", name=key)
        self.seeds = keras.random.SeedGenerator(0)
        self.built = True

    @classmethod
    def from_bert(cls, bert: Bert) -> BertClassifier:
        about = {
            "tokenizer": bert.tokenizer.definition,
            "labels": list(bert.labels),
            "base": bert.base,
            "base_revision": bert.base_revision,
            "max_tokens": bert.max_tokens,
        }
        model = cls(asdict(bert.config), about)
        model.set_weights(list(bert.arrays.values()))
        return model

    def to_bert(self, name: str) -> Bert:
        about = self.get_config()["about"]
        arrays = dict(zip(self.size.shapes(), self.get_weights(), strict=True))
        return replace(
            Bert.from_arrays(name, self.size, arrays, self.tokenizer),
            labels=tuple(about["labels"]),
            base=about["base"],
            base_revision=about.get("base_revision"),
            max_tokens=about["max_tokens"],
        )

    def encode(self, texts: list[str]) -> Tensor:
        max_tokens = self.get_config()["about"]["max_tokens"]
        return self.tokenizer.encode(texts, max_tokens or self.size.positions)

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        tensors = map(ops.convert_to_tensor, self.weights)
        weights = dict(zip(self.size.shapes(), tensors, strict=True))
        seed = keras.random.randint((), 0, 2**31 - 1, seed=self.seeds) if training else None
        return BertPass(self.size, weights, ids, seed).logits()

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **json.loads(self._settings)}
