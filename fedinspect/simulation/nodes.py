"""Simulated nodes: the very mods that a deployment uses, around the built-in or a user's client."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from flwr.app import Context, Error, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable, Mod
from flwr.common.constant import ErrorCode

from fedinspect.arrays import Array, Rows
from fedinspect.clients import ScoreMod, SecureMod
from fedinspect.clients.legacy import as_app
from fedinspect.clients.local_data import client_of, partitions
from fedinspect.clients.misbehaving import CheatingMod, DropoutMod, LyingMod, Plans, false_gradient
from fedinspect.clients.trainer import Trainer
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.rows_objective import RowsObjective
from fedinspect.messages.flower_internals import FIRST_NODE, with_mods
from fedinspect.messages.local_steps import trains
from fedinspect.models.metrics import Metric
from fedinspect.models.model import Model, Recipe
from fedinspect.seeds import seeded_globals
from fedinspect.simulation.patience import Patience
from fedinspect.simulation.privacy import SeededPrivacyMod

_MOST_IN_COHORT = 256
_WEIGHTS_IN_COHORT = 2_000_000


@dataclass(frozen=True)
class Dealt:
    """Rows that lie one client after the other."""

    rows: Rows
    starts: Array

    def __call__(self, client: int) -> Rows:
        return self.rows[self.starts[client] : self.starts[client + 1]]


@dataclass(frozen=True)
class ClientData:
    """The model and the rows of a run that was given data. A Flower app brings its own."""

    model: Model
    recipe: Recipe
    training: Dealt
    held_out: Dealt
    """The validation rows, by the client that each belongs to."""
    validation: Rows
    metric: Metric

    @property
    def rows_by_node(self) -> dict[int, int]:
        starts = self.training.starts
        return dict(enumerate((starts[1:] - starts[:-1]).tolist(), FIRST_NODE))

    def objective(self, rows: Rows) -> Objective:
        return RowsObjective(self.model.evaluator, self.model.layout, rows, self.metric)


@dataclass(frozen=True)
class NodeSetup:
    """All that the simulated nodes need. It travels to each worker once."""

    seed: int
    timeout: float
    data: ClientData | None = None
    app: Any = None
    """The user's own, if there is one."""
    mods: Sequence[Mod] = ()
    """Those that the strategy counts on."""
    secure: bool = False
    as_if_secure: bool = False
    keep_updates: bool = False
    dropout: float = 0.0
    misbehaviour: Plans = field(default_factory=dict)
    privacy: SeededPrivacyMod | None = None
    """What adds each node's own noise."""


class Nodes:
    """The host that answers for every node of a `SimulationGrid`."""

    def __init__(self, setup: NodeSetup) -> None:
        self.setup, data = setup, setup.data
        self._trainer = data and Trainer(
            data.model, data.recipe, data.training, data.held_out, setup.seed
        )
        client: Any = (
            self._trainer if setup.app is None else Patience(as_app(setup.app), setup.timeout)
        )
        assert client is not None
        self._app = with_mods(client, self._mods())
        self._together = data is not None and data.model.stackable and setup.app is None
        self._together &= not setup.mods  # they may change what a client is asked
        self.cohort = 1
        if data is not None and self._together:
            self.cohort = min(_MOST_IN_COHORT, _WEIGHTS_IN_COHORT // data.model.layout.size)
        self._uses_globals = setup.app is not None  # users' apps draw from the global generators
        self.threads = not (self._together or self._uses_globals)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.setup,)

    def answer(self, calls: Sequence[tuple[Message, Context]]) -> list[Message]:
        with ExitStack() as undo:
            if self.setup.data is not None:
                undo.callback(partitions.reset, partitions.set(self.setup.data.training))
            if self._trainer and self._together:
                self._trainer.train_ahead(calls)
            return [self._answer(message, context) for message, context in calls]

    def _answer(self, message: Message, context: Context) -> Message:
        try:
            return self._app(message, context)
        except Exception as error:  # a client's fault must not end the federation
            reason = f"{type(error).__name__}: {error}"
            return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)

    def _mods(self) -> list[Mod]:
        """From the outside in."""
        setup, plans = self.setup, self.setup.misbehaviour
        mods: list[Mod] = []
        mods += [DropoutMod(setup.dropout, setup.seed, setup.as_if_secure)] if setup.dropout else []
        mods += [LyingMod(plans)] if plans else []
        if setup.secure:  # how much each client counts is for the user's strategy to say
            mods.append(SecureMod(overweight=math.inf, largest_in_state=math.inf))
        mods += [_SimulatedScoreMod(setup), self._seeding]
        mods += [CheatingMod(plans)] if plans else []
        if setup.privacy is not None:
            mods.append(noise := copy.copy(setup.privacy))
            noise.seed = setup.seed
        return [*mods, *(partial(_for_any_action, mod) for mod in setup.mods)]

    def _seeding(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if not self._uses_globals:
            return call_next(message, context)
        about = message.metadata
        keys = (self.setup.seed, about.message_type, about.group_id, client_of(context))
        with seeded_globals(*keys, frameworks=True):
            return call_next(message, context)


class _SimulatedScoreMod(ScoreMod):
    """With objectives on the run's data and no limit, keeping the update for the simulator."""

    def __init__(self, setup: NodeSetup) -> None:
        self._setup = setup
        sources = (lambda _: self._shared, self._own) if setup.data else (None, None)
        super().__init__(*sources, most_numbers=math.inf, largest_in_state=math.inf)
        self.keeps_update = setup.keep_updates

    def gradient(self, message: Message, context: Context) -> Message:
        return false_gradient(self._setup.misbehaviour, context, super().gradient(message, context))

    @cached_property
    def _shared(self) -> Objective:
        assert self._setup.data is not None
        return self._setup.data.objective(self._setup.data.validation)

    def _own(self, context: Context) -> Objective:
        assert self._setup.data is not None
        return self._setup.data.objective(self._setup.data.training(client_of(context)))


def _for_any_action(
    mod: Mod, message: Message, context: Context, call_next: ClientAppCallable
) -> Message:
    """One of Flower's mods, which would by itself let `train.<action>` pass untouched."""
    if not trains(message):
        return call_next(message, context)
    kind, message.metadata.message_type = message.metadata.message_type, MessageType.TRAIN

    def with_action(inner: Message, own: Context) -> Message:
        inner.metadata.message_type = kind
        return call_next(inner, own)

    return mod(message, context, with_action)
