"""A `flwr.server.strategy` strategy, made to speak Flower's message API."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import (
    Code,
    EvaluateRes,
    FitRes,
    GetParametersIns,
    Parameters,
    Status,
    parameters_to_ndarrays,
)
from flwr.server import ClientManager, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.errors import InputError
from fedinspect.messages.names import ARRAYS, CONFIG, EXAMPLES, LEGACY_METRICS, ROUND
from fedinspect.messages.records import metrics_of, to_record
from fedinspect.messages.updates import model_of

from .replies import SimulatedGrid
from .wrapper import Aggregate

_OK = Status(Code.OK, "Success")
_SECONDS_FOR_CLIENTS = 86_400  # Flower's own


class _Clients(SimpleClientManager):
    """A manager that looks at the Grid while it waits, and doesn't wait for a simulated one."""

    grid: Grid

    def wait_for(self, num_clients: int, timeout: int = _SECONDS_FOR_CLIENTS) -> bool:
        deadline = time.monotonic() + timeout
        while num_clients > len(_enrolled(self, self.grid).all()):
            if isinstance(self.grid, SimulatedGrid) or time.monotonic() > deadline:
                raise InputError(
                    f"The strategy waits for {num_clients} clients, and there are {len(self)}."
                )
            time.sleep(1)
        return True


def _enrolled(manager: ClientManager, grid: Grid) -> ClientManager:
    """The manager, with just the nodes that the Grid has now."""
    known, nodes = dict(manager.all()), list(map(str, grid.get_node_ids()))
    for gone in known.keys() - set(nodes):
        manager.unregister(known[gone])
    for node in nodes:
        if node not in known:
            manager.register(GridClientProxy(int(node), grid, grid.run.run_id))
    return manager


class LegacyAdapter(Strategy):
    """A strategy of `flwr.server.strategy` as one of the message API.

    On a deployment, clients made from a `client_fn` need `fedinspect.clients.legacy_mod`.

    Args:
        strategy: the legacy strategy.
        manager: its client manager, which lasts the whole run.

    Raises:
        InputError: if the strategy waits for more clients than there are.

    Example:
        >>> from flwr.server.strategy import FedAvg
        >>> strategy = LegacyAdapter(FedAvg())
    """

    sum_only = True
    transient = ("_manager",)

    def __init__(self, strategy: LegacyStrategy, manager: ClientManager | None = None) -> None:
        self.strategy = strategy
        self._manager = _Clients() if manager is None else manager

    def __copy__(self) -> LegacyAdapter:
        return LegacyAdapter(self.strategy)

    def around(self, strategy: LegacyStrategy) -> LegacyAdapter:
        """An adapter for another strategy, with the same clients."""
        return LegacyAdapter(strategy, self._manager)

    def initial_arrays(self, grid: Grid, ask: bool = False) -> ArrayRecord | None:
        """The strategy's own first model; with `ask`, a client's if it has none."""
        manager = self._clients(grid)
        parameters = self.strategy.initialize_parameters(manager)
        if parameters is None and ask:
            parameters = (
                manager.sample(1)[0].get_parameters(GetParametersIns({}), None, 0).parameters
            )
        return None if parameters is None else to_record(parameters_to_ndarrays(parameters))

    def evaluate(self, server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
        """The strategy's evaluation on the server, as an `evaluate_fn` for `start`."""
        found = self.strategy.evaluate(server_round, _parameters(arrays))
        return None if found is None else _numbers({**found[1], "loss": found[0]})

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        calls = self.strategy.configure_fit(server_round, _parameters(arrays), self._clients(grid))
        return _messages(calls, MessageType.TRAIN, {ROUND: server_round, **config})

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        answers, failures = self._answers(replies)
        results = [
            (proxy, FitRes(_OK, _parameters(model_of(reply.content)), rows, metrics))
            for proxy, reply, rows, metrics in answers
        ]
        parameters, metrics = self.strategy.aggregate_fit(server_round, results, failures)
        arrays = None if parameters is None else to_record(parameters_to_ndarrays(parameters))
        return arrays, _numbers(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        manager = self._clients(grid)
        calls = self.strategy.configure_evaluate(server_round, _parameters(arrays), manager)
        return _messages(calls, MessageType.EVALUATE, {ROUND: server_round, **config})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers, failures = self._answers(replies)
        if not answers:
            return None
        results = [
            (proxy, EvaluateRes(_OK, metrics_of(reply)["loss"], rows, metrics))
            for proxy, reply, rows, metrics in answers
        ]
        loss, metrics = self.strategy.aggregate_evaluate(server_round, results, failures)
        return _numbers({"loss": loss, **metrics})

    def summary(self) -> None:
        """Legacy strategies have none."""

    def _clients(self, grid: Grid) -> ClientManager:
        if isinstance(self._manager, _Clients):
            self._manager.grid = grid
        return _enrolled(self._manager, grid)

    def _answers(self, replies: Iterable[Message]) -> tuple[list[Any], list[Any]]:
        """(proxy, reply, examples, metrics as the client gave them) of each, and the failures."""
        answers, failures, proxies = [], [], self._manager.all()
        for reply in replies:
            if reply.has_error():
                failures.append(RuntimeError(reply.error.reason))
                continue
            node, numbers = reply.metadata.src_node_id, dict(metrics_of(reply))
            rows = numbers.pop(EXAMPLES)
            proxy = proxies.get(str(node)) or GridClientProxy(node, None, 0)  # type: ignore[arg-type]
            answers.append((proxy, reply, rows, dict(reply.content.get(LEGACY_METRICS, numbers))))
        return answers, failures


def _parameters(arrays: ArrayRecord) -> Parameters:
    return Parameters([array.data for array in arrays.values()], "numpy.ndarray")


def _messages(
    calls: Sequence[tuple[ClientProxy, Any]], kind: str, given: dict[str, Any]
) -> list[Message]:
    records: dict[int, ArrayRecord] = {}
    messages = []
    for proxy, ins in calls:
        if id(ins.parameters) not in records:
            records[id(ins.parameters)] = to_record(parameters_to_ndarrays(ins.parameters))
        config = ConfigRecord({**given, **ins.config})
        content = RecordDict({ARRAYS: records[id(ins.parameters)], CONFIG: config})
        messages.append(Message(content, int(proxy.cid), kind))
    return messages


def _numbers(metrics: dict[str, Any]) -> MetricRecord:
    numeric = (int, float, np.number)
    return MetricRecord(
        {key: float(value) for key, value in metrics.items() if isinstance(value, numeric)}
    )
