"""A Flower `Grid` whose nodes are simulated on a pool of workers."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Protocol

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, Metadata, MetricRecord, RecordDict

from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import FIRST_NODE, RUN_ID, Run, set_message_id
from fedinspect.messages.names import QUERY, SECURE, TRANSIENT, Stage
from fedinspect.messages.records import HeldArray, held
from fedinspect.strategies.replies import SimulatedGrid
from fedinspect.workers import LocalPool, Pool

_FEW = 40  # clients, whose masks cost less than their updates' trips to a worker and back
Delivery = tuple[Metadata, dict[str, Any], RecordDict]


class Host(Protocol):
    """What answers for the nodes. It must not raise for a node's fault, but reply with an error."""

    cohort: int
    """How many nodes' messages it takes at once. It must not depend on the pool."""
    threads: bool

    def answer(self, calls: Sequence[tuple[Message, Context]]) -> list[Message]: ...


class SimulationGrid(SimulatedGrid):
    """Nodes' state stays here and travels with each message, so any worker can do any task."""

    def __init__(
        self, host: Host, nodes: int, pool: Pool, run_config: Mapping[str, Any] | None = None
    ) -> None:
        self.states: dict[int, RecordDict] = {}
        self._pool, self._run_config = pool, dict(run_config or {})
        self._local = pool if isinstance(pool, LocalPool) else LocalPool()
        self._nodes = range(FIRST_NODE, FIRST_NODE + nodes)
        self._run = Run.create_empty(RUN_ID)
        self._message_ids = map(str, itertools.count())
        self._unread: dict[str, Message] = {}
        self._group = "0"
        self.attach(host)

    def attach(self, host: Host) -> None:
        """Let that host answer from now on."""
        self.host = host
        self._shared_host = cache(partial(self._pool.share, host))

    def on_hosts[T](
        self, function: Callable[..., T], items: Sequence[Any], shared: Any
    ) -> Iterator[T]:
        """`function(host, shared, item)` for each item, on the workers."""
        return self._pool.map(function, items, self._shared_host(), self._pool.share(shared))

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

    def pull_messages(
        self,
        reply_to_message_ids: Iterable[str] | None = None,
        *,
        message_ids: Iterable[str] | None = None,
    ) -> list[Message]:
        """The replies to those messages, under either of Flower's names for them, or all."""
        given = [ids for ids in (reply_to_message_ids, message_ids) if ids is not None]
        if len(given) > 1:
            raise ValueError("Give reply_to_message_ids or message_ids, not both.")
        wanted = set(given[0] if given else self._unread)
        return [self._unread.pop(key) for key in list(self._unread) if key in wanted]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return list(self.stream(messages, timeout=timeout))

    def stream(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Replies as they come, in the order of their nodes, so that sums repeat to the bit."""
        turns: list[list[Message]] = []
        sent_to: Counter[int] = Counter()
        for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
            about = message.metadata
            if (node := about.dst_node_id) not in self._nodes:
                raise InputError(
                    f"The strategy sent a message to node {node}, which doesn't exist."
                )
            set_message_id(message, next(self._message_ids))
            if about.group_id not in ("", self._group):
                self.end_round()
            # Clients derive their seeds from the round, which a strategy's own messages may lack.
            about.group_id = self._group = about.group_id or self._group
            about.ttl = timeout or about.ttl
            # A node's second message must see the state that its first one left.
            if sent_to[node] == len(turns):
                turns.append([])
            turns[sent_to[node]].append(message)
            sent_to[node] += 1
        return (reply for turn in turns for reply in self._exchange(turn))

    def end_round(self) -> None:
        """Forget the round's secrets and updates."""
        for node, state in list(self.states.items()):
            for key in [key for key in state if key.startswith(TRANSIENT)]:
                del state[key]
            if not state:
                del self.states[node]

    def _exchange(self, messages: list[Message]) -> Iterator[Message]:
        records = [record for message in messages for record in message.content.values()]
        uses = Counter(map(id, records))
        common = {id(record): record for record in records if uses[id(record)] > 1}

        def delivery(message: Message) -> Delivery:
            content = {
                key: id(record) if id(record) in common else record
                for key, record in message.content.items()
            }
            state = self.states.pop(message.metadata.dst_node_id, None) or RecordDict()
            return message.metadata, content, state

        size = self.host.cohort
        cohorts = [
            list(map(delivery, messages[at : at + size])) for at in range(0, len(messages), size)
        ]
        pool, host = self._pool, self._shared_host()
        is_remote = pool is not self._local
        if is_remote and len(messages) <= _FEW and all(map(_is_quick, messages)):
            pool, host = self._local, self.host
        elif is_remote:  # Ray copies bytes thrice, and arrays once
            common = {at: held(r) if isinstance(r, ArrayRecord) else r for at, r in common.items()}
        context = common, len(self._nodes), self._run_config
        answered = pool.map(_deliver, cohorts, host, pool.share(context), threads=self.host.threads)
        for cohort, answers in zip(cohorts, answered, strict=True):
            cohort.clear()  # under Ray the states come back as copies
            for reply, state in answers:
                if state:
                    self.states[reply.metadata.src_node_id] = state
                yield reply


def _is_quick(message: Message) -> bool:
    """Whether it is a step of a secure sum that runs no model."""
    step: Any = message.content.get(SECURE, {})
    return step.get("stage", Stage.KEYS) != Stage.KEYS and QUERY not in message.content


def _deliver(
    host: Host, shared: tuple[dict[int, Any], int, dict[str, Any]], deliveries: list[Delivery]
) -> list[tuple[Message, RecordDict]]:
    common, nodes, run_config = shared
    calls = []
    for metadata, records, state in deliveries:
        content = RecordDict()
        for key, record in records.items():
            content[key] = _own_copy(common[record] if isinstance(record, int) else record)
        node = metadata.dst_node_id
        place = {"partition-id": node - FIRST_NODE, "num-partitions": nodes}
        context = Context(RUN_ID, node, place, state, dict(run_config))  # type: ignore[arg-type]
        calls.append((Message(metadata=metadata, content=content), context))  # type: ignore[call-overload]
    replies = host.answer(calls)
    return [(reply, context.state) for reply, (_, context) in zip(replies, calls, strict=True)]


def _own_copy(record: ArrayRecord | ConfigRecord | MetricRecord) -> Any:
    """A record for one client alone: strategies put one record in every message."""
    own: Any = type(record)()
    for key, value in record.items():
        # The copies of a held array share the bytes that it makes for the first of them.
        own[key] = value.plain() if isinstance(value, HeldArray) else copy.copy(value)
    return own
