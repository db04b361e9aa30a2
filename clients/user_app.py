"""A user's ClientApp, `client_fn` or `NumPyClient`, as one that speaks the message API."""

import inspect
from typing import Any

from flwr.app import ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from flwr.common import EvaluateIns, FitIns, ndarrays_to_parameters, parameters_to_ndarrays

from fedinspect.errors import InputError
from fedinspect.federation.flower_internals import is_legacy_app, legacy_records
from fedinspect.federation.protocol import ARRAYS, EXAMPLES, LEGACY_METRICS, METRICS
from fedinspect.federation.records import only, to_record, views

from .update import arrays_of


def as_app(given: Any) -> ClientAppCallable:
    app = given if isinstance(given, ClientApp) else _from_factory(given)
    return (
        (lambda message, context: _translated(app, message, context)) if is_legacy_app(app) else app
    )


def _from_factory(make: Any) -> ClientApp:
    if not callable(make):
        raise InputError(
            f"federation.client_app is a {type(make).__name__}. "
            "Give a ClientApp, a client_fn or a NumPyClient class."
        )
    takes_context = bool(inspect.signature(make).parameters)

    def client_fn(context: Context) -> Client:
        client: Client | NumPyClient = make(context) if takes_context else make()
        return client.to_client()

    return ClientApp(client_fn=client_fn)


def _translated(app: ClientApp, message: Message, context: Context) -> Message:
    kind = message.metadata.message_type
    if kind not in (MessageType.TRAIN, MessageType.EVALUATE):
        return app(message, context)
    parameters = ndarrays_to_parameters(views(arrays_of(message)))
    config = dict(only(message.content, ConfigRecord)[1])
    if kind == MessageType.TRAIN:
        message.content = legacy_records.fitins_to_recorddict(FitIns(parameters, config), True)
    else:
        ins = EvaluateIns(parameters, config)
        message.content = legacy_records.evaluateins_to_recorddict(ins, True)
    reply = app(message, context)
    if reply.has_error():
        return reply
    content = RecordDict()
    answer: Any
    if kind == MessageType.TRAIN:
        answer = legacy_records.recorddict_to_fitres(reply.content, True)
        content[ARRAYS] = to_record(parameters_to_ndarrays(answer.parameters))
    else:
        answer = legacy_records.recorddict_to_evaluateres(reply.content)
        answer.metrics = {**answer.metrics, "loss": answer.loss}
    if answer.status.code.value:
        raise RuntimeError(answer.status.message)
    numbers = {key: value for key, value in answer.metrics.items() if type(value) in (int, float)}
    content[METRICS] = MetricRecord({**numbers, EXAMPLES: answer.num_examples})
    content[LEGACY_METRICS] = ConfigRecord(dict(answer.metrics))
    return Message(content, reply_to=message)
