"""Plain replies, screened so that one bad node can neither spoil the model nor end the run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import ArrayRecord, Error, Message
from flwr.common.constant import ErrorCode

from fedinspect.messages.records import metrics_of
from fedinspect.messages.updates import BadUpdateError, in_order, model_key

from .replies import form_of, sorted_out, weight_of, without_partial_metrics


@dataclass
class Screened:
    """The replies to hand to a strategy, and what was learned of them."""

    replies: list[Message] = field(default_factory=list)
    """The sound ones, and an error for each of the others."""
    weights: dict[int, float] = field(default_factory=dict)
    """Of the sound ones, by node."""
    models: dict[int, ArrayRecord] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    partial_metrics: dict[str, float] = field(default_factory=dict)
    """The means of the metrics that only some nodes gave."""


def screen(
    asked: Mapping[int, Message],
    replies: Iterable[Message],
    key: str,
    start: ArrayRecord | None = None,
    factors: Mapping[int, float] | None = None,
) -> Screened:
    """Replies to training from `start`, or else to evaluation. `key` names their weight."""
    found = Screened()
    answered = dict(sorted(sorted_out(asked, replies, found.faults)))
    weighed = any(key in metrics_of(reply) for reply in answered.values())
    forms = {node: form_of(reply) for node, reply in answered.items()}
    usual = Counter(forms.values()).most_common(1)
    for node, reply in answered.items():
        weight = weight_of(reply, key) if weighed else 1
        try:
            if start is not None:
                model: Any = reply.content[model_key(reply.content, start)]
                in_order(start, model)
                found.models[node] = model.copy()
            if not (weight > 0 or (weight == 0 and start is None)):
                raise BadUpdateError(f"its {key!r} is not a positive number")
            if forms[node] != usual[0][0]:
                raise BadUpdateError("its records are not those of the other nodes")
        except BadUpdateError as error:
            found.faults[node] = str(error)
            continue
        found.weights[node] = weight
        if weighed and node in (factors or {}):
            found.weights[node] = metrics_of(reply)[key] = weight * (factors or {})[node]
        found.replies.append(reply)
    if weighed:
        found.partial_metrics = without_partial_metrics(found.replies, key)
    found.replies += [
        Message(Error(ErrorCode.UNKNOWN, reason), reply_to=asked[node])
        for node, reason in sorted(found.faults.items())
    ]
    return found
