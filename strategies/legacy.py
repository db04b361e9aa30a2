"""A `flwr.server.strategy` strategy, made to speak Flower's message API."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import Code, EvaluateRes, FitRes, Parameters, Status, parameters_to_ndarrays
from flwr.server import SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.errors import InputError
from fedinspect.federation.protocol import ARRAYS, CONFIG, EXAMPLES, LEGACY_METRICS, ROUND
from fedinspect.federation.records import only, to_record

from .wrapper import Aggregate

_OK = Status(Code.OK, "Success")


class _Clients(SimpleClientManager):
    def wait_for(self, num_clients: int, timeout: int = 0) -> bool:
        if num_clients > len(self):
            raise InputError(
                f"The strategy waits for {num_clients} clients, and there are {len(self)}."
            )
        return True


class LegacyAdapter(Strategy):
    def __init__(self, strategy: LegacyStrategy) -> None:
        self.strategy = strategy

    def initial_arrays(self, grid: Grid) -> ArrayRecord | None:
        parameters = self.strategy.initialize_parameters(_manager(grid))
        return None if parameters is None else to_record(parameters_to_ndarrays(parameters))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        calls = self.strategy.configure_fit(server_round, _parameters(arrays), _manager(grid))
        return _messages(calls, MessageType.TRAIN, server_round)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        answers, failures = _answers(replies)
        results = [
            (
                proxy,
                FitRes(
                    _OK, _parameters(only(content, ArrayRecord)[1]), metrics.pop(EXAMPLES), metrics
                ),
            )
            for proxy, content, metrics in answers
        ]
        parameters, metrics = self.strategy.aggregate_fit(server_round, results, failures)
        arrays = None if parameters is None else to_record(parameters_to_ndarrays(parameters))
        return arrays, _numbers(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.strategy.evaluate(server_round, _parameters(arrays))
        calls = self.strategy.configure_evaluate(server_round, _parameters(arrays), _manager(grid))
        return _messages(calls, MessageType.EVALUATE, server_round)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers, failures = _answers(replies)
        if not answers:
            return None
        results = [
            (proxy, EvaluateRes(_OK, metrics.pop("loss"), metrics.pop(EXAMPLES), metrics))
            for proxy, _, metrics in answers
        ]
        loss, metrics = self.strategy.aggregate_evaluate(server_round, results, failures)
        return _numbers({"loss": loss, **metrics})

    def summary(self) -> None:
        """Legacy strategies have none."""


def _proxy(node: int, grid: Any = None) -> ClientProxy:
    return GridClientProxy(node, grid, 0)


def _manager(grid: Grid) -> _Clients:
    manager = _Clients()
    manager.clients = {str(node): _proxy(node, grid) for node in grid.get_node_ids()}
    return manager


def _parameters(arrays: ArrayRecord) -> Parameters:
    return Parameters([array.data for array in arrays.values()], "numpy.ndarray")


def _messages(calls: Sequence[tuple[ClientProxy, Any]], kind: str, number: int) -> list[Message]:
    records: dict[int, ArrayRecord] = {}
    messages = []
    for proxy, ins in calls:
        if id(ins.parameters) not in records:
            records[id(ins.parameters)] = to_record(parameters_to_ndarrays(ins.parameters))
        config = ConfigRecord({ROUND: number, **ins.config})
        content = RecordDict({ARRAYS: records[id(ins.parameters)], CONFIG: config})
        messages.append(Message(content, int(proxy.cid), kind))
    return messages


def _answers(
    replies: Iterable[Message],
) -> tuple[list[tuple[ClientProxy, RecordDict, Any]], list[Any]]:
    answers, failures = [], []
    for reply in replies:
        if reply.has_error():
            failures.append(RuntimeError(reply.error.reason))
        else:
            content = reply.content
            metrics = {**content.get(LEGACY_METRICS, {}), **only(content, MetricRecord)[1]}
            answers.append((_proxy(reply.metadata.src_node_id), content, metrics))
    return answers, failures


def _numbers(metrics: dict[str, Any]) -> MetricRecord:
    numeric = (int, float, np.number)
    return MetricRecord(
        {key: float(value) for key, value in metrics.items() if isinstance(value, numeric)}
    )
