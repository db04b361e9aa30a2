"""A client's own parts of the scores."""

from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Context, Message, MetricRecord, RecordDict

from fedinspect.arrays import Array
from fedinspect.contribution.path import mean_gradient
from fedinspect.contribution.peer import PEER_POWER
from fedinspect.contribution.reports import report_models
from fedinspect.federation.protocol import ARRAYS, CONFIG, EXAMPLES, METRICS, TRUE_REPORT
from fedinspect.federation.records import to_flat, to_record
from fedinspect.models.evaluation import Evaluator
from fedinspect.simulation.setup import ClientSetup

from .local_data import client_of
from .update import kept_update


class Scorer:
    def __init__(self, setup: ClientSetup) -> None:
        self._setup = setup

    @cached_property
    def _shared(self) -> Evaluator:
        return Evaluator(self._setup.network, self._setup.validation)

    def report(self, message: Message, context: Context) -> Message:
        """Evaluate the models that only this client can build, since they need its update."""
        asked: Any = message.content[CONFIG]
        report = MetricRecord()
        for rows in ("shared", "own"):
            wanted = [name for name in asked["wanted"] if name.startswith(rows)]
            if not wanted:
                continue
            evaluator = self._shared if rows == "shared" else self._own(context)
            before, after = self._ends(message, evaluator)
            update = evaluator.part.take(kept_update(context))
            models = report_models(before, after, update, asked["share"], self._setup.renormalise)
            stack = np.stack([models[name.partition(".")[2]] for name in wanted])
            values = self._setup.metric(evaluator.labels, evaluator.log_probabilities(stack))
            report.update(zip(wanted, values.tolist(), strict=True))
        context.state[TRUE_REPORT] = report.copy()
        return Message(RecordDict({METRICS: report}), reply_to=message)

    def gradient(self, message: Message, context: Context) -> Message:
        """This client's mean gradient along the round's step, for its fold's secure sum."""
        evaluator = self._own(context)
        before, after = self._ends(message, evaluator)
        slope = mean_gradient(lambda at: evaluator.gradient(at, PEER_POWER), before, after)
        whole = evaluator.part.put(slope, np.zeros(self._setup.network.layout.size, np.float32))
        rows = MetricRecord({EXAMPLES: len(evaluator.labels)})
        return Message(RecordDict({ARRAYS: to_record([whole]), METRICS: rows}), reply_to=message)

    def _own(self, context: Context) -> Evaluator:
        return Evaluator(self._setup.network, self._setup.rows_of(client_of(context)))

    def _ends(self, message: Message, evaluator: Evaluator) -> list[Array]:
        records = message.content.array_records
        return [evaluator.part.take(to_flat(records[end])) for end in ("before", "after")]
