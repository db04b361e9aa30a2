"""A Flower `Grid` whose nodes are simulated on a pool of workers."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedinspect.federation.flower_internals import (
    FIRST_NODE,
    RUN_ID,
    Run,
    act_as_server,
    set_message_id,
)
from fedinspect.federation.protocol import SECURE, TRANSIENT, UPDATE, Stage
from fedinspect.workers import Pool

Delivery = tuple[Metadata, dict[str, Any], RecordDict]
_STAGES_WITHOUT_UPDATE = (Stage.SHARES, Stage.UNMASK, Stage.PROJECT)


class Host(Protocol):
    """What answers for the nodes. It must not raise for a node's fault, but reply with an error."""

    cohort: int
    """How many nodes' messages it takes at once. It must not depend on the pool."""
    threads: bool

    def answer(self, calls: Sequence[tuple[Message, Context]]) -> list[Message]: ...


class SimulationGrid(Grid):
    """Nodes' state stays here and travels with each message, so any worker can do any task."""

    def __init__(self, host: Host, nodes: int, pool: Pool) -> None:
        act_as_server()
        self.round = 0
        """Each message carries it as its group, and clients derive their seeds from it."""
        self.states: dict[int, RecordDict] = {}
        self.errors: dict[int, str] = {}
        """Each node's first error in this round."""
        self._host, self._shared_host, self._pool = host, pool.share(host), pool
        self._nodes = range(FIRST_NODE, FIRST_NODE + nodes)
        self._run = Run.create_empty(RUN_ID)
        self._message_ids = map(str, itertools.count())
        self._unread: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        sent = list(messages)
        for reply in self.send_and_receive(sent):
            self._unread[reply.metadata.reply_to_message_id] = reply
        return [message.metadata.message_id for message in sent]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._unread.pop(key) for key in list(message_ids) if key in self._unread]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return list(self.stream(messages))

    def stream(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Replies as they come, in the order of their nodes, so that sums repeat to the bit."""
        turns: list[list[Message]] = []
        sent_to: Counter[int] = Counter()
        for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
            node = message.metadata.dst_node_id
            if node not in self._nodes:
                raise ValueError(
                    f"The strategy sent a message to node {node}, which doesn't exist."
                )
            set_message_id(message, next(self._message_ids))
            message.metadata.group_id = str(self.round)
            # A node's second message must see the state that its first one left.
            if sent_to[node] == len(turns):
                turns.append([])
            turns[sent_to[node]].append(message)
            sent_to[node] += 1
        return (reply for turn in turns for reply in self._exchange(turn))

    def end_round(self) -> None:
        """Forget the round's errors, secrets and updates."""
        self.errors = {}
        for node, state in list(self.states.items()):
            for key in [key for key in state if key.startswith(TRANSIENT)]:
                del state[key]
            if not state:
                del self.states[node]

    def _exchange(self, messages: list[Message]) -> Iterator[Message]:
        records = [record for message in messages for record in message.content.values()]
        uses = Counter(map(id, records))
        common = {id(record): record for record in records if uses[id(record)] > 1}
        held_back = {}  # an update is as large as the model, and travels only when it is needed

        def delivery(message: Message) -> Delivery:
            content = {
                key: id(record) if id(record) in common else record
                for key, record in message.content.items()
            }
            node, step = message.metadata.dst_node_id, message.content.get(SECURE)
            state = self.states.pop(node, None) or RecordDict()
            if step and step.get("stage") in _STAGES_WITHOUT_UPDATE and UPDATE in state:
                held_back[node] = state.pop(UPDATE)
            return message.metadata, content, state

        size = self._host.cohort
        cohorts = [
            list(map(delivery, messages[at : at + size])) for at in range(0, len(messages), size)
        ]
        shared = (self._shared_host, self._pool.share((common, len(self._nodes))))
        answered = self._pool.map(_deliver, cohorts, *shared, threads=self._host.threads)
        for cohort, answers in zip(cohorts, answered, strict=True):
            cohort.clear()  # under Ray the states come back as copies
            for reply, state in answers:
                node = reply.metadata.src_node_id
                if node in held_back:
                    state[UPDATE] = held_back.pop(node)
                if state:
                    self.states[node] = state
                if reply.has_error():
                    self.errors.setdefault(node, reply.error.reason or "failed")
                yield reply


def _deliver(
    host: Host, shared: tuple[dict[int, Any], int], deliveries: list[Delivery]
) -> list[tuple[Message, RecordDict]]:
    common, nodes = shared
    calls = []
    for metadata, records, state in deliveries:
        content = RecordDict()
        for key, record in records.items():
            content[key] = _own_copy(common[record] if isinstance(record, int) else record)
        node = metadata.dst_node_id
        place = {"partition-id": node - FIRST_NODE, "num-partitions": nodes}
        context = Context(RUN_ID, node, place, state, {})  # type: ignore[arg-type]
        calls.append((Message(metadata=metadata, content=content), context))  # type: ignore[call-overload]
    replies = host.answer(calls)
    return [(reply, context.state) for reply, (_, context) in zip(replies, calls, strict=True)]


def _own_copy(record: ArrayRecord | ConfigRecord | MetricRecord) -> Any:
    """Strategies put one record in every message, and a client may change what it gets."""
    own: Any = type(record)()
    for key, value in record.items():
        own[key] = copy.copy(value)
    return own
