"""The built-in client's training and evaluation, on the rows that it was dealt."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from flwr.app import ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict

from fedinspect.contribution.metrics import accuracy, negative_log_loss
from fedinspect.federation.protocol import ARRAYS, EXAMPLES, METRICS, SECURE, Stage
from fedinspect.federation.records import QuickArray, to_flat, to_record
from fedinspect.models.evaluation import Evaluator
from fedinspect.models.training import Trained, train_together
from fedinspect.seeds import derive
from fedinspect.simulation.setup import ClientSetup

from .local_data import client_of
from .update import arrays_of

Call = tuple[Message, Context]


class Trainer:
    def __init__(self, setup: ClientSetup) -> None:
        self._setup = setup
        self._ahead: dict[str, Trained] = {}

    def train_ahead(self, calls: Sequence[Call]) -> None:
        """Train like clients in one batch. Each then finds its result when its turn comes."""
        self._ahead = {}
        groups = defaultdict(list)
        for message, context in calls:
            step = message.content.get(SECURE, {"stage": Stage.KEYS})
            if message.metadata.message_type == MessageType.TRAIN and step["stage"] == Stage.KEYS:
                model = tuple(id(array.data) for array in arrays_of(message).values())
                size = len(self._setup.rows_of(client_of(context))).bit_length()
                groups[model, size, _proximal_mu(message)].append((message, context))
        for group in groups.values():
            for (message, _), trained in zip(group, self._train(group), strict=True):
                self._ahead[message.metadata.message_id] = trained

    def train(self, message: Message, context: Context) -> Message:
        trained = self._ahead.pop(message.metadata.message_id, None)
        weights, loss = trained or self._train([(message, context)])[0]
        content = RecordDict()
        content[ARRAYS] = to_record(self._setup.network.layout.split(weights), QuickArray)
        rows = len(self._setup.rows_of(client_of(context)))
        content[METRICS] = MetricRecord({EXAMPLES: rows, "train_loss": loss})
        return Message(content, reply_to=message)

    def evaluate(self, message: Message, context: Context) -> Message:
        rows = self._setup.rows_of(client_of(context))
        predicted = Evaluator(self._setup.network, rows).predict(to_flat(arrays_of(message)))
        metrics = {
            EXAMPLES: len(rows),
            "loss": -float(negative_log_loss(rows.y, predicted)),
            "accuracy": float(accuracy(rows.y, predicted)),
        }
        return Message(RecordDict({METRICS: MetricRecord(dict(metrics))}), reply_to=message)

    def _train(self, calls: Sequence[Call]) -> list[Trained]:
        setup, first = self._setup, calls[0][0]
        clients = [client_of(context) for _, context in calls]
        number = first.metadata.group_id
        return train_together(
            setup.network,
            to_flat(arrays_of(first)),
            [setup.rows_of(client) for client in clients],
            replace(setup.recipe, proximal_mu=_proximal_mu(first)),
            [derive(setup.seed, "train", number, client) for client in clients],
        )


def _proximal_mu(message: Message) -> float:
    for record in message.content.values():
        if isinstance(record, ConfigRecord):
            for key in ("proximal-mu", "proximal_mu"):  # the message API's name, and the legacy one
                if key in record:
                    return float(record[key])  # type: ignore[arg-type]
    return 0.0
