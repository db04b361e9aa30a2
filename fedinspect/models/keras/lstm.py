"""An LSTM layer's loop over time, arranged for training on a CPU with TensorFlow.

The gradient of Keras's own loop adds to each kernel's, and transposes each kernel, at every time
step. Here the two kernels are one, and its gradient is one product after the loop.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from fedinspect.models.keras.runtime import Tensor, keras, ops


def suits(layer: keras.Layer) -> bool:
    """Whether it is an LSTM of the usual kind, which is also the kind that cuDNN takes."""
    if type(layer) is not keras.layers.LSTM or layer.compute_dtype != "float32":
        return False
    usual = keras.activations.tanh, keras.activations.sigmoid
    return (layer.activation, layer.recurrent_activation) == usual and not layer.recurrent_dropout


def inner_loop(
    layer: keras.layers.LSTM,
    sequences: Tensor,
    initial_state: Sequence[Tensor],
    mask: Tensor | None,
    training: bool = False,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """In place of the layer's own: its last output, all its outputs and its last state."""
    cell, mask = layer.cell, keras.tree.flatten(mask)[0]
    if training and cell.dropout:
        sequences *= cell.get_dropout_mask(sequences[:, 0])[:, None]
    present = ops.ones_like(sequences[..., 0], "bool") if mask is None else ops.cast(mask, "bool")
    x, present = (ops.swapaxes(one, 0, 1) for one in (sequences, present[..., None]))
    if layer.go_backwards:
        x, present = x[::-1], present[::-1]
    kernel = ops.concatenate([cell.kernel, cell.recurrent_kernel])
    bias = ops.convert_to_tensor(cell.bias) if cell.use_bias else ops.zeros(kernel.shape[1:])
    where = (lambda _, new, old: new) if mask is None else tf.where
    recurrence = tf.custom_gradient(lambda *inputs: _recurrence(where, present, *inputs))
    states, c = recurrence(x, kernel, bias, *initial_state)
    outputs = states
    if mask is not None:  # a masked step repeats the last output, if there was one
        repeats = not layer.zero_output_for_mask
        shown = ops.cumsum(ops.cast(present, "int32"), 0) > 0 if repeats else present
        outputs = ops.where(shown, states, 0.0)
    return outputs[-1], ops.swapaxes(outputs, 0, 1), [states[-1], c]


def _recurrence(
    where: Callable[..., Tensor],
    present: Tensor,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor,
    h: Tensor,
    c: Tensor,
) -> tuple[tuple[Tensor, Tensor], Callable[..., Sequence[Tensor]]]:
    """Each step's h and the last c, with the function that gives the inputs' gradients.

    A step that is not `present` keeps the state.
    """

    def forward(state: Sequence[Tensor], step: Sequence[Tensor]) -> tuple[Tensor, ...]:
        (h, c, *_), (x, present) = state, step
        i, f, g, o = tf.split(tf.concat([x, h], 1) @ kernel + bias, 4, 1)
        i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
        c = where(present, f * c + i * g, c)
        squashed = tf.tanh(c)
        return where(present, o * squashed, h), c, i, f, g, o, squashed

    hs, cs, *gates = tf.scan(forward, (x, present), (h, c, *[h] * 5))

    def gradients(slopes_h: Tensor, slope_c: Tensor) -> Sequence[Tensor]:
        hs_before, cs_before = (tf.concat([a[None], b[:-1]], 0) for a, b in ((h, hs), (c, cs)))
        transposed, width = tf.transpose(kernel), x.shape[-1]

        def backward(state: Sequence[Tensor], step: Sequence[Tensor]) -> tuple[Tensor, ...]:
            i, f, g, o, squashed, c, present, slope_h = step
            dh = state[0] + slope_h
            dc = state[1] + dh * o * (1 - squashed**2)
            di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
            dg, do = dc * i * (1 - g**2), dh * squashed * o * (1 - o)
            dz = tf.concat([where(present, part, 0.0) for part in (di, df, dg, do)], 1)
            both = dz @ transposed
            dh, dc = where(present, both[:, width:], dh), where(present, dc * f, state[1])
            return dh, dc, dz, both[:, :width]

        steps, last = (*gates, cs_before, present, slopes_h), (tf.zeros_like(h), slope_c)
        dh, dc, dz, dx = tf.scan(backward, steps, (*last, tf.tile(h, (1, 4)), x[0]), reverse=True)
        xs, hs_before, dz = (tf.reshape(one, (-1, one.shape[-1])) for one in (x, hs_before, dz))
        # Transposed apart, or XLA would fold that into the product and take a slower kernel.
        inputs = tf.concat([tf.transpose(xs), tf.transpose(hs_before)], 0)
        return dx, inputs @ dz, tf.reduce_sum(dz, 0), dh[0], dc[0]

    return (hs, cs[-1]), gradients
