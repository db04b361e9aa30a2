"""Running a network for a stack of weight vectors at once."""

from fedinspect.models.network import Network
from fedinspect.models.runtime import Tensor, ops


def apply_stacked(
    network: Network, weights: Tensor, x: Tensor, seeds: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`Network.apply` with a leading axis on the weights.

    In training each weight vector has its own rows and seed. Without seeds all see the same rows.
    A network that isn't stackable takes a stack of one.
    """
    if not network.stackable:
        one = ops.reshape(weights, (-1,))
        if seeds is None:
            logits, one = network.apply(one, x, None)
        else:
            logits, one = network.apply(one, x[0], seeds[0])
        return logits[None], ops.reshape(one, (1, -1))
    # Stackable networks have neither dropout nor running statistics.
    if seeds is None:
        return ops.vectorized_map(lambda one: network.apply(one, x, None)[0], weights), weights
    logits = ops.vectorized_map(lambda own: network.apply(own[0], own[1], None)[0], (weights, x))
    return logits, weights


def stack_shape(network: Network) -> tuple[int | None, int | None]:
    return (None, network.layout.size) if network.stackable else (1, None)


def label_log_probability(logits: Tensor, labels: Tensor, classes: int) -> Tensor:
    return ops.sum(ops.log_softmax(logits) * ops.one_hot(labels, classes), axis=-1)
