"""The size of a BERT classifier, and the names and shapes of its weights."""

from dataclasses import dataclass

WORDS = "words"
PADDING = -1


@dataclass(frozen=True)
class BertConfig:
    vocabulary_size: int
    hidden_size: int
    layers: int
    heads: int
    inner_size: int
    positions: int = 512
    types: int = 2
    classes: int = 2
    activation: str = "gelu"
    norm_epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The word table comes last, so that it can be cut down to the rows in use."""
        width = self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "positions": (self.positions, width),
            "types": (self.types, width),
        }

        def dense(name: str, inputs: int, outputs: int) -> None:
            shapes.update({f"{name}.kernel": (inputs, outputs), f"{name}.bias": (outputs,)})

        def norm(name: str) -> None:
            shapes.update({f"{name}.gamma": (width,), f"{name}.beta": (width,)})

        norm("embedding_norm")
        for layer in range(self.layers):
            for part in ("query", "key", "value", "attention_out"):
                dense(f"{layer}.{part}", width, width)
            norm(f"{layer}.attention_norm")
            dense(f"{layer}.inner", width, self.inner_size)
            dense(f"{layer}.out", self.inner_size, width)
            norm(f"{layer}.out_norm")
        dense("pooler", width, width)
        dense("classifier", width, self.classes)
        shapes[WORDS] = (self.vocabulary_size, width)
        return shapes
