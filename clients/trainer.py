"""The built-in client: a model's training and evaluation on the rows that a client was dealt."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flwr.app import ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict

from fedinspect.arrays import Rows
from fedinspect.messages.local_steps import CORRECTION, STEPS, trains
from fedinspect.messages.names import ARRAYS, EXAMPLES, MEAN_EXAMPLES, METRICS, QUERY, SECURE, Stage
from fedinspect.messages.records import to_flat, to_record, view
from fedinspect.messages.updates import model_of
from fedinspect.models.model import Model, Recipe, Trained
from fedinspect.models.tasks import LOSS
from fedinspect.seeds import derive

from .local_data import client_of

Call = tuple[Message, Context]
# The names under which Flower's examples and strategies send each setting.
_SETTINGS = {
    "lr": "learning_rate",
    "learning_rate": "learning_rate",
    "epochs": "epochs",
    "local_epochs": "epochs",
    "batch_size": "batch_size",
    "weight_decay": "weight_decay",
    "proximal_mu": "proximal_mu",
}
_WHOLE = ("epochs", "batch_size")
_NO_SETTINGS = ("server_round", "current_round", "round", "clipping_norm")


def configured(recipe: Recipe, configs: Iterable[Mapping[str, Any]]) -> Recipe:
    """The recipe with what the configs say of it, a later one overriding an earlier."""
    changes: dict[str, Any] = {}
    for key, value in (pair for config in configs for pair in config.items()):
        if name := _SETTINGS.get(key.replace("-", "_")):
            number = float(value)
            if not number >= 0 or (name in _WHOLE and (number < 1 or number % 1)):
                raise ValueError(f"the config's {key} can't be {value!r}")
            changes[name] = int(number) if name in _WHOLE else number
    if "learning_rate" in changes and recipe.embedding_learning_rate and recipe.learning_rate:
        factor = changes["learning_rate"] / recipe.learning_rate
        changes["embedding_learning_rate"] = factor * recipe.embedding_learning_rate
    return replace(recipe, **changes) if changes else recipe


def unused(keys: Iterable[str]) -> list[str]:
    """The keys of a config that mean nothing to the built-in client."""
    return sorted(key for key in keys if key.replace("-", "_") not in (*_SETTINGS, *_NO_SETTINGS))


def training_seed(seed: int, number: int | str, client: int) -> int:
    """What decides a client's batches and dropout in a round, whoever else takes part."""
    return derive(seed, "train", number, client)


class Trainer:
    """A ClientApp for every client, given each one's rows to train on and those held out."""

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        rows_of: Callable[[int], Rows],
        held_out: Callable[[int], Rows],
        seed: int,
    ) -> None:
        self._model, self._recipe, self._seed = model, recipe, seed
        self._rows_of, self._held_out = rows_of, held_out
        self._ahead: dict[str, Trained] = {}

    def __call__(self, message: Message, context: Context) -> Message:
        if trains(message):
            return self._train(message, context)
        if message.metadata.message_type.partition(".")[0] == MessageType.EVALUATE:
            return self._evaluate(message, context)
        raise ValueError(f"the built-in client answers no {message.metadata.message_type} message")

    def train_ahead(self, calls: Sequence[Call]) -> None:
        """Train like clients in one batch. Each then finds its result when its turn comes."""
        self._ahead = {}
        groups = defaultdict(list)
        for message, context in calls:
            step = message.content.get(SECURE, {"stage": Stage.KEYS})
            if trains(message) and step["stage"] == Stage.KEYS and QUERY not in message.content:
                model = tuple(id(array.data) for array in model_of(message.content).values())
                size = len(self._rows_of(client_of(context))).bit_length()
                try:
                    groups[model, size, self._recipe_for(message, context)].append(
                        (message, context)
                    )
                except ValueError, TypeError:
                    continue  # it is raised again in the client's turn, and so named
        for group in groups.values():
            for (message, _), trained in zip(group, self._trained(group), strict=True):
                self._ahead[message.metadata.message_id] = trained

    def _train(self, message: Message, context: Context) -> Message:
        trained = self._ahead.pop(message.metadata.message_id, None)
        weights, loss = trained or self._trained([(message, context)])[0]
        content, arrays = RecordDict(), self._model.layout.named(weights)
        rows = len(self._rows_of(client_of(context)))
        for name in self._model.evenly_averaged:
            # The server will weigh it by the rows, which this undoes.
            configs = message.content.config_records.values()
            mean: Any = next((one[MEAN_EXAMPLES] for one in configs if MEAN_EXAMPLES in one), rows)
            start = view(model_of(message.content)[name])
            arrays[name] = start + mean / rows * (arrays[name] - start)
        content[ARRAYS] = to_record(arrays, copy=False)
        content[METRICS] = MetricRecord({EXAMPLES: rows, "train_loss": loss})
        if STEPS in message.content:
            recipe = self._recipe_for(message, context)
            if recipe.optimizer != "sgd" or not recipe.learning_rate:
                raise ValueError('the strategy needs training.optimizer = "sgd", at a rate above 0')
            content[STEPS] = ConfigRecord(
                {"steps": recipe.steps(rows), "rate": recipe.learning_rate}
            )
        return Message(content, reply_to=message)

    def _evaluate(self, message: Message, context: Context) -> Message:
        rows, task = self._held_out(client_of(context)), self._model.task
        found = dict.fromkeys((LOSS, task.headline), 0.0)
        if len(rows):
            evaluator = self._model.evaluator(rows)
            outputs = evaluator.predict(to_flat(model_of(message.content)))
            found = {m.name: float(m(rows.y, outputs)) for m in task.metrics if m.name in found}
        metrics = MetricRecord({EXAMPLES: len(rows), **found, LOSS: -found[LOSS]})
        return Message(RecordDict({METRICS: metrics}), reply_to=message)

    def _recipe_for(self, message: Message, context: Context) -> Recipe:
        records = [
            r for k, r in message.content.items() if isinstance(r, ConfigRecord) and k != SECURE
        ]
        recipe = configured(self._recipe, [context.run_config, *records])
        if CORRECTION in message.content:
            recipe = replace(recipe, correction=to_flat(message.content.array_records[CORRECTION]))
        return recipe.in_round(int(message.metadata.group_id))

    def _trained(self, calls: Sequence[Call]) -> list[Trained]:
        first, clients = calls[0][0], [client_of(context) for _, context in calls]
        return self._model.train(
            to_flat(model_of(first.content))[None],
            [self._rows_of(client) for client in clients],
            self._recipe_for(*calls[0]),
            [training_seed(self._seed, first.metadata.group_id, client) for client in clients],
        )
