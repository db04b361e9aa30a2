"""Flower's older clients, `NumPyClient` and `client_fn`, made to speak the message API."""

import inspect
from functools import partial
from numbers import Real
from typing import Any

from flwr.app import ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from flwr.common import EvaluateIns, FitIns, ndarrays_to_parameters, parameters_to_ndarrays

from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import is_legacy_app, legacy_records
from fedinspect.messages.names import ARRAYS, EXAMPLES, LEGACY_METRICS, METRICS
from fedinspect.messages.records import only, to_record, views
from fedinspect.messages.updates import model_of

from .local_data import client_of


def legacy_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A mod that lets a `client_fn` answer the message API's strategies, and `LegacyAdapter`.

    Put it after our other mods. The simulator adds it by itself.

    Args:
        message, context, call_next: as Flower gives them to any mod.

    Returns:
        The client's result, as a reply of the message API.

    Raises:
        RuntimeError: if the client answers with a status other than OK.

    Example:
        >>> from fedinspect.clients import ScoreMod, secure_mod
        >>> mods = [secure_mod, ScoreMod(), legacy_mod]  # for ClientApp(client_fn, mods)
    """
    kind = message.metadata.message_type
    translated = any(key.endswith("ins.parameters") for key in message.content)
    if translated or kind not in (MessageType.TRAIN, MessageType.EVALUATE):
        return call_next(message, context)
    model = model_of(message.content)
    names, parameters = list(model), ndarrays_to_parameters(views(model))
    config = dict(only(message.content, ConfigRecord)[1])
    if kind == MessageType.TRAIN:
        message.content = legacy_records.fitins_to_recorddict(FitIns(parameters, config), True)
    else:
        ins = EvaluateIns(parameters, config)
        message.content = legacy_records.evaluateins_to_recorddict(ins, True)
    reply = call_next(message, context)
    if reply.has_error():
        return reply
    content = RecordDict()
    answer: Any
    if kind == MessageType.TRAIN:
        answer = legacy_records.recorddict_to_fitres(reply.content, True)
        arrays = parameters_to_ndarrays(answer.parameters)
        fits = len(arrays) == len(names)
        content[ARRAYS] = to_record(dict(zip(names, arrays, strict=True)) if fits else arrays)
        extra = {}
    else:
        answer = legacy_records.recorddict_to_evaluateres(reply.content)
        extra = {"loss": float(answer.loss)}
    if answer.status.code.value:
        raise RuntimeError(answer.status.message)
    numbers = {
        key: float(value)
        for key, value in answer.metrics.items()
        if isinstance(value, Real) and not isinstance(value, bool)
    }
    content[METRICS] = MetricRecord({**numbers, **extra, EXAMPLES: answer.num_examples})
    content[LEGACY_METRICS] = ConfigRecord(dict(answer.metrics))
    return Message(content, reply_to=message)


def as_app(given: Any) -> ClientAppCallable:
    """A user's ClientApp, `client_fn` or `NumPyClient` class, as one for the message API."""
    app = given if isinstance(given, ClientApp) else _from_factory(given)
    return partial(legacy_mod, call_next=app) if is_legacy_app(app) else app


def _from_factory(make: Any) -> ClientApp:
    if not callable(make):
        raise InputError(
            f"federation.client_app is a {type(make).__name__}. "
            "Give a ClientApp, a client_fn or a NumPyClient class."
        )
    first = next(iter(inspect.signature(make).parameters.values()), None)

    def client_fn(context: Context) -> Client:
        client: Client | NumPyClient
        if first is None:
            client = make()
        elif first.name == "cid" or first.annotation in (str, "str"):  # as Flower tells them apart
            client = make(str(client_of(context)))
        else:
            client = make(context)
        return client.to_client()

    return ClientApp(client_fn=client_fn)
