"""Kinds of evidence that an origin was trained on."""

from collections.abc import Mapping
from typing import Protocol

from fedinspect.arrays import Array
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.subject import Subject


class Evidence(Protocol):
    """Only `score` is needed. The inspector calibrates it, and weighs it by what shadows show.

    Optional methods:
        `check(config)`: refuse bad settings before any training.
        `prepare(case)`: look at the case, once, before anything is scored.
        `fit(shadows)`: learn from shadows and bags of known membership.
        `blind(subject)`: a sentence if this evidence can see nothing in the model, else None.
        `members_p(case)`: the p-values that members would get, which limits who is cleared.
        `explain(subject, bags)`: a few words for each bag.

    Where there are no shadows, evidence with `fit` or `needs_shadows = True` is left out, and the
    rest counts alike, or by its `usual_weights`.

    With `runs_aside = True` it is scored on a thread of its own, beside the other kinds. That is
    for evidence that reads weights and texts, and asks for none of the model's outputs.
    """

    def score(self, subject: Subject, bags: Bags) -> Array | Mapping[str, Array]:
        """A finite number for each bag, or several by name; higher is more like a member."""
