"""A model as a pure function of one flat weight vector.

Nothing is stored in the model, so one compiled graph serves every client, coalition and shadow,
from any thread.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from types import MappingProxyType

from fedinspect.arrays import Array, Layout
from fedinspect.models.runtime import Tensor, keras


class Part:
    """The weights that some inputs can reach: here, all of them."""

    def __init__(self, x: Array) -> None:
        self.x = x

    def take(self, weights: Array) -> Array:
        return weights

    def put(self, part: Array, rest: Array, scale: float = 1.0) -> Array:
        """Full weights: `part` where the inputs reach, and `rest` times `scale` elsewhere."""
        return part


class Network(ABC):
    key: Hashable
    """Equal keys mean the same function, so that compiled graphs are shared."""
    layout: Layout
    classes: int
    input_shape: tuple[int | None, ...]
    input_dtype: str
    stackable: bool = False
    """Whether many weight vectors are best run in one call."""
    trainable: Array | None = None
    """Which weights the optimiser may move; None for all."""
    state_names: Mapping[str, str] = MappingProxyType({})
    """The names of the arrays that it may not move, by their key in Flower's records."""

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.key == other.key

    @abstractmethod
    def apply(self, weights: Tensor, x: Tensor, seed: Tensor | None) -> tuple[Tensor, Tensor]:
        """Logits, and the weights with running statistics updated. A seed means training."""

    @abstractmethod
    def to_keras(self, weights: Array) -> keras.Model: ...

    @property
    def words_start(self) -> int:
        """Where the word table, which ends the weights, begins."""
        return self.layout.size

    def row_cost(self, x: Array) -> float:
        """Roughly the multiplications in one row's forward pass."""
        return self.layout.size

    def reach(self, x: Array) -> Part:
        return Part(x)

    def lengths(self, x: Array) -> Array | None:
        """Each row's length, where rows differ in it."""
        return None
