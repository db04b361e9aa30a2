"""The ClientApp that a simulated node runs, put together from a run's settings."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from flwr.app import Context, Error, Message, MessageType
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod
from flwr.common.constant import ErrorCode

from fedinspect.federation.protocol import GRADIENT, REPORT
from fedinspect.seeds import seeded_globals
from fedinspect.simulation.setup import ClientSetup

from .local_data import client_of, partitions
from .misbehaving import CheatingMod, DropoutMod, FalseMasksMod
from .scorer import Scorer
from .secure import SecureMod
from .trainer import Trainer
from .update import BadUpdateError, PlainUpdateMod
from .user_app import as_app

_MOST_IN_COHORT = 256
_WEIGHTS_IN_COHORT = 2_000_000


class ClientHost:
    def __init__(self, setup: ClientSetup) -> None:
        self._setup = setup
        self._trainer = Trainer(setup)
        self._users_app = None if setup.app is None else as_app(setup.app)
        self._app = self._assemble()
        network = setup.network
        self._together = network.stackable and setup.app is None
        self.cohort = 1
        if self._together:
            self.cohort = min(_MOST_IN_COHORT, _WEIGHTS_IN_COHORT // network.layout.size)
        # Users' apps and Flower's privacy noise draw from the global generators.
        self._uses_globals = setup.app is not None or setup.privacy is not None
        self.threads = not (self._together or self._uses_globals)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._setup,)

    def answer(self, calls: Sequence[tuple[Message, Context]]) -> list[Message]:
        token = partitions.set(self._setup.rows_of)
        try:
            if self._together:
                self._trainer.train_ahead(calls)
            return [self._answer(message, context) for message, context in calls]
        finally:
            partitions.reset(token)

    def _answer(self, message: Message, context: Context) -> Message:
        about = message.metadata
        keys = (self._setup.seed, about.message_type, about.group_id, client_of(context))
        ours = about.message_type in (MessageType.TRAIN, MessageType.EVALUATE, REPORT, GRADIENT)
        try:
            with seeded_globals(*keys) if self._uses_globals else nullcontext():
                return (self._app if ours else self._users_app or self._app)(message, context)
        except BadUpdateError as error:
            reason = str(error)
        except Exception as error:  # a client's fault must not end the federation
            reason = f"{type(error).__name__}: {error}"
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    def _assemble(self) -> ClientApp:
        setup, scorer = self._setup, Scorer(self._setup)
        leaving: list[Any] = [DropoutMod(setup.dropout, setup.seed)] if setup.dropout else []
        cheating: list[Any] = [CheatingMod(setup.misbehaviour)] if setup.misbehaviour else []
        liars = {
            c for c, plans in setup.misbehaviour.items() for p in plans if p.kind == "false-masks"
        }
        secure = SecureMod(keep_update=setup.keep_updates)
        training: list[Any] = [FalseMasksMod(liars)] if liars else []
        training.append(secure if setup.secure else PlainUpdateMod(setup.keep_updates))
        training += cheating
        if (privacy := setup.privacy) is not None:
            # Two updates of the clipped length can differ by twice that length.
            norm = privacy.clipping_norm
            training.append(LocalDpMod(norm, 2 * norm, privacy.epsilon, privacy.delta))
        training += setup.mods
        app = ClientApp(mods=leaving)
        app.train(mods=training)(self._users_app or self._trainer.train)
        app.evaluate()(self._users_app or self._trainer.evaluate)
        app.query("report", mods=cheating)(scorer.report)
        app.query("gradient", mods=[secure, *cheating])(scorer.gradient)
        return app
