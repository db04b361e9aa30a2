"""BERT's forward pass as a pure function of its weights, in `keras.ops`."""

import itertools
import math
from collections.abc import Mapping

from fedinspect.models.bert.config import PADDING, WORDS, BertConfig
from fedinspect.models.keras.dropout import dropout
from fedinspect.models.keras.runtime import Tensor, ops

ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1.0 + ops.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: ops.gelu(x, approximate=True),
    "relu": ops.relu,
}


class BertPass:
    """One pass over a batch of token ids. Dropout is on when `seed` is given."""

    def __init__(
        self,
        config: BertConfig,
        weights: Mapping[str, Tensor],
        ids: Tensor,
        seed: Tensor | None = None,
        dtype: str = "float32",
    ) -> None:
        self._config = config
        self._weights = weights
        self._ids = ids
        self._dtype = dtype
        self._seed = seed
        self._streams = itertools.count()
        self._rows, self._length = ops.shape(ids)
        self._head_size = config.hidden_size // config.heads
        self._padding = ops.where(ops.equal(ids, PADDING), -1e9, 0.0)

    def logits(self) -> Tensor:
        return self._classify(self.pooled())

    def pooled(self) -> Tensor:
        """The classifier's input, computing only the first token's row of the last layer."""
        hidden = self._embed()
        last = self._config.layers - 1
        for layer in range(last):
            hidden = self._block(layer, hidden, self._attend(layer, hidden))
        first = self._by_row(hidden)[:, 0]
        first = self._block(last, first, self._attend_from_first(last, first, hidden))
        return self._pool(first)

    def outputs(self) -> dict[str, Tensor]:
        """The plain computation, with every layer's output."""
        hidden = self._embed()
        layers = []
        for layer in range(self._config.layers):
            hidden = self._block(layer, hidden, self._attend(layer, hidden))
            layers.append(self._by_row(hidden))
        pooled = self._pool(layers[-1][:, 0])
        return {
            "encoder_outputs": ops.stack(layers, axis=1),
            "sequence_output": layers[-1],
            "pooled_output": pooled,
            "logits": self._classify(pooled),
        }

    def _embed(self) -> Tensor:
        words = ops.take(self._weights[WORDS], ops.maximum(self._ids, 0), axis=0)
        offsets = self._weights["positions"][: self._length] + self._weights["types"][0]
        # Tokens stay on one axis from here on, so each dense layer is one matrix product.
        hidden = ops.reshape(words + offsets, (-1, self._config.hidden_size))
        return self._dropout(self._norm("embedding_norm", hidden), self._config.dropout)

    def _attend(self, layer: int, hidden: Tensor) -> Tensor:
        def by_head(part: str) -> Tensor:
            shape = (self._rows, self._length, self._config.heads, self._head_size)
            split = ops.reshape(self._dense(f"{layer}.{part}", hidden), shape)
            return ops.transpose(split, (0, 2, 1, 3))

        scores = self._product(by_head("query"), ops.swapaxes(by_head("key"), 2, 3))
        attention = self._attention(scores, self._padding[:, None, None, :])
        context = ops.swapaxes(self._product(attention, by_head("value")), 1, 2)
        return ops.reshape(context, (-1, self._config.hidden_size))

    def _attend_from_first(self, layer: int, first: Tensor, hidden: Tensor) -> Tensor:
        # With one query a row, the key and value kernels can be applied to the query and to
        # the attended mean instead of to every token. The key bias cancels in the softmax.
        heads, size = self._config.heads, self._head_size
        tokens = self._by_row(hidden)
        query = ops.reshape(self._dense(f"{layer}.query", first), (-1, heads, size))
        key = ops.reshape(self._weights[f"{layer}.key.kernel"], (-1, heads, size))
        value = ops.reshape(self._weights[f"{layer}.value.kernel"], (-1, heads, size))
        probes = self._product(ops.swapaxes(query, 0, 1), ops.transpose(key, (1, 2, 0)))
        scores = self._product(tokens, ops.transpose(probes, (1, 2, 0)))
        attention = self._attention(ops.swapaxes(scores, 1, 2), self._padding[:, None, :])
        means = ops.swapaxes(self._product(attention, tokens), 0, 1)
        context = ops.swapaxes(self._product(means, ops.swapaxes(value, 0, 1)), 0, 1)
        bias = ops.reshape(self._weights[f"{layer}.value.bias"], (heads, size))
        context += ops.sum(attention, axis=-1, keepdims=True) * bias
        return ops.reshape(context, (-1, self._config.hidden_size))

    def _attention(self, scores: Tensor, padding: Tensor) -> Tensor:
        attention = ops.softmax(scores * self._head_size**-0.5 + padding)
        return self._dropout(attention, self._config.attention_dropout)

    def _block(self, layer: int, hidden: Tensor, context: Tensor) -> Tensor:
        rate = self._config.dropout
        attended = self._dropout(self._dense(f"{layer}.attention_out", context), rate)
        hidden = self._norm(f"{layer}.attention_norm", hidden + attended)
        inner = ACTIVATIONS[self._config.activation](self._dense(f"{layer}.inner", hidden))
        output = self._dropout(self._dense(f"{layer}.out", inner), rate)
        return self._norm(f"{layer}.out_norm", hidden + output)

    def _pool(self, first: Tensor) -> Tensor:
        return ops.tanh(self._dense("pooler", first))

    def _classify(self, pooled: Tensor) -> Tensor:
        return self._dense("classifier", self._dropout(pooled, self._config.dropout))

    def _dense(self, name: str, inputs: Tensor) -> Tensor:
        kernel, bias = self._weights[f"{name}.kernel"], self._weights[f"{name}.bias"]
        return ops.add(self._product(inputs, kernel), bias)  # unlike `+`, it is fused

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        product = ops.matmul(ops.cast(left, self._dtype), ops.cast(right, self._dtype))
        return ops.cast(product, "float32")

    def _norm(self, name: str, inputs: Tensor) -> Tensor:
        centred = inputs - ops.mean(inputs, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        scaled = centred * ops.rsqrt(variance + self._config.norm_epsilon)
        return scaled * self._weights[f"{name}.gamma"] + self._weights[f"{name}.beta"]

    def _dropout(self, inputs: Tensor, rate: float) -> Tensor:
        if self._seed is None or rate == 0:
            return inputs
        return dropout(inputs, rate, self._seed, next(self._streams))

    def _by_row(self, hidden: Tensor) -> Tensor:
        return ops.reshape(hidden, (self._rows, self._length, self._config.hidden_size))
