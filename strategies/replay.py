"""A round's aggregation, done again with other updates by a copy that has no side effects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict

from fedinspect.arrays import Array, Layout
from fedinspect.contribution.round import is_close
from fedinspect.messages.names import ARRAYS, SECURE
from fedinspect.messages.records import named, to_flat, to_record

from .copies import copied

_CLOSE = 1e-3  # of the step: an adaptive optimiser magnifies rounding


class Replay:
    """`strategy` is a `stand_in` for the real one, from just before that aggregated `replies`."""

    def __init__(
        self, strategy: Any, number: int, start: ArrayRecord, replies: Sequence[Message]
    ) -> None:
        self._strategy, self._number = strategy, number
        self._start, self._layout = to_flat(start), Layout.of(named(start))
        self._replies = {
            reply.metadata.src_node_id: (
                reply.metadata,
                {
                    key: record.copy()
                    for key, record in reply.content.items()
                    if key != SECURE and not isinstance(record, ArrayRecord)
                },
            )
            for reply in replies
            if reply.has_content()
        }

    def gives(self, model: ArrayRecord, changes: Mapping[int, Array | None]) -> bool:
        """Whether it makes the real model from the real updates."""
        try:
            made = self.model(changes)
        except Exception:  # a parent class may not suit what its subclass stores or is sent
            return False
        step = np.linalg.norm(to_flat(model) - self._start)
        return (
            is_close(made, to_flat(model)) or np.linalg.norm(made - to_flat(model)) < _CLOSE * step
        )

    def model(self, changes: Mapping[int, Array | None]) -> Array:
        """What the strategy makes if those nodes send those updates; None stands for no change."""
        # Flower's clipping divides by an update's length, so "unchanged" is off by a hair.
        unchanged = self._start.copy()
        unchanged[0] += max(abs(np.spacing(unchanged[0])), 1e-12)
        replies = []
        for node, change in changes.items():
            metadata, records = self._replies[node]
            content = RecordDict({key: record.copy() for key, record in records.items()})
            sent = unchanged if change is None else self._start + change
            content[ARRAYS] = to_record(self._layout.named(sent), copy=False)
            replies.append(Message(metadata=metadata, content=content))  # type: ignore[call-overload]
        made, _ = copied(self._strategy).aggregate_train(self._number, replies)
        return self._start if made is None else to_flat(made)
