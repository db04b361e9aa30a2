"""Layers that stay on the client: FedBN (Li et al., 2021) and FedPer (Arivazhagan et al., 2019)."""

from collections.abc import Sequence
from typing import Any

from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp.strategy import FedAvg

from fedinspect.messages.local_steps import trains
from fedinspect.messages.updates import model_key, model_of

OWN = "personal"


class PersonalMod:
    """The client's half: it trains and evaluates with its own arrays in place of the server's."""

    def __init__(self, local: Sequence[str], share_mean: bool) -> None:
        self.local, self.share_mean = list(local), share_mean

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        sent, key = model_of(message.content).copy(), model_key(message.content)
        message.content[key] = own_model(sent, context.state)
        reply = call_next(message, context)
        if trains(message) and reply.has_content():
            trained = model_of(reply.content)
            context.state[OWN] = ArrayRecord({name: trained[name] for name in self.local})
            if not self.share_mean:
                trained.update({name: sent[name] for name in self.local})
        return reply


def own_model(arrays: ArrayRecord, state: RecordDict) -> ArrayRecord:
    """The server's model, with the arrays that a client in that state keeps for itself."""
    return ArrayRecord({**arrays, **state.array_records.get(OWN, {})})


class Personal(FedAvg):
    """FedAvg in which each client keeps some arrays of its own. It needs only the sum.

    Args:
        local: their names: a PyTorch module's keys, or the places of a Keras model's weights.
        share_mean: clients also add them to the mean, which they never take back. That gives the
            server a whole model, as scores need. Without it they never leave the client.
        **options: FedAvg's.

    Raises:
        ValueError: if no array is local.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> strategy = Personal(["head.weight", "head.bias"])
        >>> client = ClientApp(mods=strategy.client_mods)  # the simulator adds them itself
    """

    sum_only = True

    def __init__(
        self, local: Sequence[str | int], share_mean: bool = False, **options: Any
    ) -> None:
        if not local:
            raise ValueError("the model has no such layer to keep on the clients")
        super().__init__(**options)
        self.local, self.share_mean = list(map(str, local)), share_mean

    @property
    def client_mods(self) -> list[PersonalMod]:
        return [PersonalMod(self.local, self.share_mean)]


class FedBN(Personal):
    """`Personal` for batch normalisation, whose arrays the simulator finds itself.

    Example:
        >>> strategy = FedBN(["norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"])
    """

    sum_only = True

    def __init__(self, batch_norm: Sequence[str], share_mean: bool = False, **options: Any) -> None:
        super().__init__(batch_norm, share_mean, **options)


class FedPer(Personal):
    """`Personal` for the last layer that has weights, whose arrays the simulator finds itself.

    Example:
        >>> strategy = FedPer(["head.weight", "head.bias"])
    """

    sum_only = True

    def __init__(self, head: Sequence[str], share_mean: bool = False, **options: Any) -> None:
        super().__init__(head, share_mean, **options)
