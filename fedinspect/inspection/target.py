"""The model under audit beside its base, and what the two show of how it was trained."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedinspect.config import Audit
from fedinspect.errors import InputError
from fedinspect.inspection.word_drift import FEWEST_TOUCHED, WordDrift, measure_drift
from fedinspect.models.bert.loading import SMALL_BERT
from fedinspect.models.word_table import WordTable
from fedinspect.models.word_table_loading import load_word_table

_USUAL_TOKENS = 128
_SMALL_BERT_TABLE = (30522, 128)
_LEAST_LIKENESS = 0.8
_ROWS_COMPARED = 5000


@dataclass(frozen=True)
class Target:
    """A fine-tuned model, with the one that it started from."""

    model: WordTable
    base: WordTable
    given_tokens: int | None = None
    """The length limit, if the user has named one."""
    base_assumed: bool = False

    @cached_property
    def drift(self) -> WordDrift:
        return measure_drift(self.model, self.base)

    @cached_property
    def trained_positions(self) -> int | None:
        """The length of the longest text that training saw, if the position table shows it."""
        moved = self.drift.moved_rows(self.model.positions, self.base.positions)
        count = int(np.flatnonzero(moved).max(initial=-1)) + 1
        return count if count > 2 and moved[:count].mean() > 0.9 else None

    @property
    def max_tokens(self) -> int:
        known = self.given_tokens or self.model.max_tokens or self.trained_positions
        positions = _USUAL_TOKENS if self.model.positions is None else len(self.model.positions)
        return known or self.model.tokenizer.cuts_at or min(_USUAL_TOKENS, positions)

    @property
    def saw_pairs(self) -> bool:
        """Whether it was trained on pairs of texts, as a reranker is."""
        return bool(self.drift.moved_rows(self.model.types, self.base.types)[1:].any())

    def described(self) -> dict[str, Any]:
        """For the result."""
        tables = {"model": self.model, "base": self.base}
        return {
            **{role: table.name for role, table in tables.items()},
            "revision": self.model.revision,
            "base_revision": self.base.revision,
            "base_assumed": self.base_assumed,
            "max_tokens": self.max_tokens,
            "hashes": {
                f"{role}: {file}": value
                for role, table in tables.items()
                for file, value in table.hashes.items()
            },
        }

    @property
    def why_blind(self) -> str | None:
        """Why its word table can show nothing, if it can't."""
        if self.drift.is_tied:
            return (
                "Every row of the word table has moved, even those of tokens that no text has. It "
                "was tied to an output layer for part of the training, as in masked-LM training. "
                "If fine-tuning came after that, give that checkpoint as the base."
            )
        if self.drift.touched.sum() >= FEWEST_TOUCHED:
            return None
        start = "The word embeddings have not moved from the base model's"
        if self.drift.is_noisy:
            return f"{start} by more than noise, which drowns any trace."
        if self.model.has_vectors_of(self.base):
            return (
                f"{start}, nor have the encoder's biases and norms: only adapters, such as LoRA, "
                "or the head were trained."
            )
        return f"{start}: they were frozen."


def open_target(audit: Audit) -> Target:
    """Raises `BlindError`, before any weights are fetched, if the model's config shows why."""

    @cache
    def named_base() -> WordTable:
        if audit.base is None:
            raise InputError(f"{audit.model} has no tokenizer. Name its base model with --base.")
        return load_word_table(audit.base, audit.base_revision)

    model = _table_of(audit.model, audit.revision, lambda: named_base().tokenizer)
    name = audit.base or model.base or _usual_base(model)
    recorded = model.base_revision if audit.base in (None, model.base) else None
    revision = audit.base_revision or recorded
    base = load_word_table(name, revision, tokenizer=lambda: model.tokenizer)
    check_base(model, base)
    if model.positions is not None and (audit.max_tokens or 0) > len(model.positions):
        raise InputError(
            f"max_tokens is {audit.max_tokens}, but {model.name} reads at most "
            f"{len(model.positions)} tokens."
        )
    notes = model.notes + base.notes
    if base.is_fine_tuned and name != model.base:
        notes += (
            f"The base, {base.name}, is itself fine-tuned. Unless the model was trained on from "
            "it, the base's own training rows look like the model's.",
        )
    model = replace(model, notes=notes)
    return Target(model, base, audit.max_tokens, not (audit.base or model.base))


def check_base(model: WordTable, base: WordTable) -> None:
    """Drift from the wrong base is all noise, so refuse one that the model didn't start from."""
    wrong = f"{base.name} is not the base model of {model.name}"
    if (theirs := base.words.shape[1]) != (ours := model.words.shape[1]):
        raise InputError(f"{wrong}: its hidden size is {theirs}, not {ours}.")
    # A vendor may add tokens, or rename unused ones.
    old, new = base.tokenizer.vocabulary, model.tokenizer.vocabulary
    if any(new.get(word) != at for word, at in old.items() if not word.startswith("[unused")):
        raise InputError(f"{wrong}: their vocabularies differ.")
    size = min(len(model.words), len(base.words))
    after, before = (one.words[: size : 1 + size // _ROWS_COMPARED] for one in (model, base))
    lengths = np.linalg.norm(after, axis=1) * np.linalg.norm(before, axis=1)
    cosines = np.einsum("ij,ij->i", after, before) / np.maximum(lengths, 1e-20)
    if (likeness := float(np.median(cosines))) < _LEAST_LIKENESS:
        raise InputError(
            f"{wrong}: their word embeddings are unalike (median cosine {likeness:.2f}), as from "
            "another start or from heavy noise. Name the right one with --base."
        )


def _table_of(model: Any, revision: str | None, tokenizer: Any) -> WordTable:
    if isinstance(model, str | Path):
        return load_word_table(model, revision, is_target=True, tokenizer=tokenizer)
    if not hasattr(model, "to_bert"):
        raise InputError(
            f"A {type(model).__name__} can't be inspected. Save it, and give its folder."
        )
    return WordTable.of(model.to_bert("the model"))


def _usual_base(model: WordTable) -> str:
    if model.words.shape != _SMALL_BERT_TABLE:
        raise InputError(f"Name the pretrained model that {model.name} started from with --base.")
    return SMALL_BERT
