"""A cohort's clients side by side on a GPU, which keeps their rows and adds up their models.

One small client's step can't fill a GPU, and its trained weights take longer to fetch than to make.
JAX can run any client's compiled steps for a whole cohort at once.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from fedinspect.arrays import Array, Inputs, Rows, values_in_row
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.runtime import Tensor
from fedinspect.models.keras.steps import STATIC_STEPS_PER_CALL, plan_steps, runs_of_steps
from fedinspect.models.keras.training import stepper_for
from fedinspect.models.model import Averager, Cohort, Model, Recipe, Trained

# Each stands for one to three GiB: of weights and their moments, of activations, and of inputs.
_WEIGHTS_IN_COHORT = 2**27
_MULTIPLICATIONS_IN_STEP = 1e10
_VALUES_IN_CALL = 2**27
_MOST_BYTES_KEPT = 2**30


class SideBySide(Averager):
    """For a network whose short batches may be filled up."""

    def __init__(
        self, model: Model, network: Network, rows: Rows, clients: Sequence[range]
    ) -> None:
        super().__init__(model, rows, clients)
        self._network, self._x, self.threads = network, rows.x, False
        self._y, self._lengths = rows.y.astype(network.task.label_dtype), network.lengths(rows.x)

    def cohorts(self, clients: Sequence[int], recipe: Recipe) -> list[Cohort]:
        """All of one width, so that one compiled program serves a whole run."""
        network, sizes = self._network, np.array([len(rows) for rows in self._clients])
        most = min(
            _WEIGHTS_IN_COHORT / network.layout.size,
            _MULTIPLICATIONS_IN_STEP / (network.row_cost(self._x) * recipe.batch_size),
            _VALUES_IN_CALL / (values_in_row(self._x) * recipe.batch_size * STATIC_STEPS_PER_CALL),
            2 * len(clients) * sizes.mean() / sizes.max(),  # all take as long as the largest
        )
        width = math.ceil(len(clients) / math.ceil(len(clients) / max(1, int(most))))
        ordered = sorted(clients, key=lambda client: -sizes[client])
        return [Cohort(ordered[at : at + width], width) for at in range(0, len(clients), width)]

    def weighted_sum(
        self, start: Array, cohort: Cohort, shares: Array, recipe: Recipe, seeds: Sequence[int]
    ) -> Trained:
        network, width = self._network, cohort.width
        # Places to spare repeat a client, with no share.
        clients = [self._clients[client] for client in np.resize(cohort.clients, width)]
        shares = np.pad(shares, ((0, 0), (0, width - len(seeds))))
        seeds = np.resize(seeds, width).tolist()
        plan = plan_steps(network, clients, self._lengths, recipe, seeds)
        ends = np.count_nonzero(plan[..., 0] >= 0, axis=0)
        seen = np.array([len(rows) for rows in clients]) * recipe.epochs

        stepper = stepper_for(network, start[None], recipe)
        states, total, loss = _repeated(stepper.first, width), jnp.zeros(len(start)), jnp.zeros(1)
        for steps in runs_of_steps(
            network, plan, self._lengths, self._kept, self._y, recipe, seeds
        ):
            batches = [jnp.asarray(one[:, :, None]) for one in stepper.batches(steps)]
            number, _, count = steps.bounds
            # A client is counted as it finishes. Its later steps are on empty batches.
            for begin, end in pairwise(np.unique([0, *np.clip(ends - number, 0, count)])):
                some = steps._replace(bounds=np.array([number, begin, end], np.int32))
                states = jax.vmap(partial(stepper.advance, some), (0, 1))(states, batches)
                if (due := shares * (ends == number + end)).any():
                    weights, losses = jax.vmap(stepper.result)(states)
                    total = _added(total, weights, due, self._even_start)
                    loss = _added(loss, losses[..., None], due / seen, 1)
        return Trained(np.asarray(total), loss.item())

    @cached_property
    def _kept(self) -> Inputs:
        """The inputs, on the GPU if they are one dense array. Token ids are renumbered here."""
        x = self._x
        dense = isinstance(x, np.ndarray) and not x.dtype.names and self._lengths is None
        return jnp.asarray(x) if dense and x.nbytes <= _MOST_BYTES_KEPT else x


@partial(jax.jit, static_argnums=1)
def _repeated(state: Sequence[Tensor], times: int) -> list[Tensor]:
    return [jnp.broadcast_to(one, (times, *one.shape)) for one in state]


@jax.jit
def _added(total: Tensor, stacks: Tensor, shares: Tensor, even_start: int) -> Tensor:
    """Written out, since a GPU would round a matrix product to TF32."""
    each = jnp.where(jnp.arange(len(total)) < even_start, *shares[..., None])
    return total + jnp.where(each > 0, each * stacks[:, 0], 0).sum(0)
