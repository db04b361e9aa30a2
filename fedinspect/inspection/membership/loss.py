"""Calibrated loss: how much surer of an origin's labels the model is than one that never saw it."""

import numpy as np
from scipy.special import logsumexp

from fedinspect.arrays import Array
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.subject import Subject


class CalibratedLoss:
    needs_shadows = True

    def score(self, subject: Subject, bags: Bags) -> Array:
        rows, origins = bags.all_rows, subject.corpus.origins
        if not subject.model.has_head:
            return np.zeros(len(bags))
        reference, open_rows = np.zeros(len(rows)), np.ones(len(rows), bool)
        for other in subject.others:
            usable = open_rows & ~np.isin(origins[rows], origins[other.trained_on])
            if usable.any():
                reference[usable] = _leanings(other, rows[usable])
            open_rows &= ~usable
        return bags.mean(_leanings(subject, rows) - reference)


def _leanings(subject: Subject, rows: Array) -> Array:
    """The label's log odds, on a scale that is free of the model's overall bias and confidence."""
    # The corpus's last rows are proxies', whatever bags are being scored.
    usual = subject.logits(np.arange(len(subject.corpus))[-256:])
    logits = (subject.logits(rows) - usual.mean(axis=0)) / (usual.std(axis=0).mean() or 1)
    is_label = subject.corpus.rows.y[rows, None] == np.arange(logits.shape[1])
    return logits[is_label] - logsumexp(np.where(is_label, -np.inf, logits), axis=1)
