"""The count of all numbers that a node has given about its rows, and the limit on it.

Each is one equation in the node's update, so enough of them would give the update away.
"""

from typing import Any

from flwr.app import ConfigRecord, Message, MetricRecord

from fedinspect.messages.names import CONSENT, EXAMPLES, NUMBERS_GIVEN

MOST_NUMBERS = 1000


def given(state: Any) -> int:
    return int(state.get(NUMBERS_GIVEN, {}).get("count", 0))


def left(state: Any) -> float:
    """Of the limit that its `ScoreMod` has set, if it has one."""
    return max(state.get(CONSENT, {}).get("most-numbers", MOST_NUMBERS) - given(state), 0)


def give(state: Any, count: int) -> None:
    if count:
        state[NUMBERS_GIVEN] = ConfigRecord({"count": given(state) + count})


def count_metrics(state: Any, reply: Message) -> None:
    """They are the app's own to send, so they are counted and never withheld."""
    records = reply.content.values() if reply.has_content() else ()
    items = [pair for one in records if isinstance(one, MetricRecord) for pair in one.items()]
    give(state, sum(len(v) if isinstance(v, list) else 1 for k, v in items if k != EXAMPLES))
