"""A BERT classifier as it is loaded and stored: its size, its weights and its tokenizer."""

from dataclasses import dataclass, field, replace

import numpy as np

from fedinspect.arrays import Array, Layout, flatten
from fedinspect.errors import InputError
from fedinspect.models.bert.config import WORDS, BertConfig
from fedinspect.models.bert.tokenizer import Tokenizer
from fedinspect.seeds import generator


@dataclass(frozen=True)
class Bert:
    name: str
    config: BertConfig
    weights: Array = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    has_head: bool = True
    """False for a bare encoder, whose classifier weights are zeros."""
    labels: tuple[str, ...] = ()
    base: str | None = None
    """The pretrained model that it started from, where that was recorded."""
    max_tokens: int | None = None
    revision: str | None = None
    """The commit of a model that came from Hugging Face by name."""
    base_revision: str | None = None

    @classmethod
    def from_arrays(
        cls, name: str, config: BertConfig, arrays: dict[str, Array], tokenizer: Tokenizer
    ) -> Bert:
        """Refuses anything short of a whole, finite encoder."""
        shapes = config.shapes()
        has_head = "classifier.kernel" in arrays
        if not has_head:
            head = ("classifier.kernel", "classifier.bias")
            arrays = arrays | {key: np.zeros(shapes[key], np.float32) for key in head}
        for key, shape in shapes.items():
            if arrays[key].shape != shape:
                raise InputError(
                    f"{name}: the weight {key!r} has shape {arrays[key].shape}, "
                    f"but the model's configuration needs {shape}."
                )
            if not np.isfinite(arrays[key]).all():
                raise InputError(f"{name}: the weight {key!r} holds NaN or infinite values.")
        if max(tokenizer.vocabulary.values()) >= config.vocabulary_size:
            raise InputError(
                f"{name}: the tokenizer has {len(tokenizer.vocabulary)} tokens, "
                f"but the model has {config.vocabulary_size} embedding rows."
            )
        if not {"[CLS]", "[SEP]"} <= tokenizer.vocabulary.keys():
            raise InputError(f"{name}: the tokenizer lacks BERT's [CLS] and [SEP] tokens.")
        return cls(name, config, flatten([arrays[key] for key in shapes]), tokenizer, has_head)

    @property
    def arrays(self) -> dict[str, Array]:
        shapes = self.config.shapes()
        dtypes = (self.weights.dtype,) * len(shapes)
        return Layout(tuple(shapes.values()), tuple(shapes), dtypes).named(self.weights)

    @property
    def words(self) -> Array:
        return self.arrays[WORDS]

    def with_new_head(self, classes: int, seed: int) -> Bert:
        config = replace(self.config, classes=classes)
        kernel = generator(seed, "head").normal(0, 0.02, (config.hidden_size, classes))
        arrays = self.arrays | {"classifier.kernel": kernel, "classifier.bias": np.zeros(classes)}
        weights = flatten(list(arrays.values()))
        return replace(self, config=config, weights=weights, has_head=True, labels=())

    def check_length(self, max_tokens: int) -> None:
        if max_tokens > self.config.positions:
            raise InputError(
                f"max_tokens is {max_tokens}, but {self.name} reads at most "
                f"{self.config.positions} tokens."
            )
