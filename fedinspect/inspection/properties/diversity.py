"""How diverse the members are (Definitions 1, 3, 4 and 8)."""

from typing import Any

import numpy as np
from scipy import sparse

from fedinspect.arrays import Array
from fedinspect.inspection.case import Case
from fedinspect.inspection.properties.bootstrap import (
    FALSE_FINDINGS,
    Bootstrap,
    Measure,
    distribution,
    known,
)
from fedinspect.inspection.properties.similarity import Similarities
from fedinspect.results.record import Estimate
from fedinspect.seeds import generator

_OVERLAPS_PART = 0.8  # of the rate of false findings, since it is the keener of the two tests
_FINDINGS = {1: "narrower", -1: "wider", 0: "ordinary", None: "unknown"}


class DiversityInspector:
    def inspect(self, case: Case) -> dict[str, Any]:
        random = generator(case.seed, "diversity")
        # Similarity between origins grows with their bags, so only equal bags are compared.
        size = case.common_size
        full = case.plan.sizes >= size
        bags = [rows[:size] for rows in case.plan.candidates]
        proxy_bags = case.calibration_bags(size)
        shown = Similarities(case.candidate_words, bags)
        proxies = Similarities(case.calibration_words, proxy_bags)
        found, everyone = case.found & full, np.ones(len(case.plan.calibration), bool)

        truth: dict[str, Any] = dict.fromkeys(
            ("of_rows", "of_origins", "within", "overlap", "vendi", "by_origin")
        )
        if case.tables.truth is not None:
            assert case.tables.truth.texts is not None
            vectors = case.word_vectors(case.tables.truth.texts)
            whole = Similarities(vectors, case.true_bags)
            cut = [rows[:size] for rows in case.true_bags if len(rows) >= size]
            equal, all_cut = Similarities(vectors, cut), np.ones(len(cut), bool)
            truth = {
                "of_rows": whole.of_rows(np.ones((1, len(case.true_bags))))[0],
                "of_origins": equal.of_origins(all_cut[None] * 1.0)[0],
                "within": equal.within(all_cut[None] * 1.0)[0],
                "overlap": _overlap(case, vectors, cut)(all_cut[None] * 1.0)[0],
                "vendi": equal.vendi(all_cut),
                "by_origin": equal.by_origin(all_cut),
            }

        def draws(measure: Measure) -> Bootstrap:
            return case.draws(lambda weights: measure(weights * full), random)

        between = draws(shown.of_origins)
        reference = Bootstrap.of(proxies.of_origins, everyone, 0, random)
        overlap = draws(_overlap(case, case.candidate_words, bags))
        of_proxies = _overlap(case, case.calibration_words, proxy_bags)
        usual_overlap = Bootstrap.of(of_proxies, everyone, 0, random)
        similarity = np.full(len(full), np.nan)
        similarity[full] = shown.by_origin(full)
        side = overlap.logarithm().side_of(
            usual_overlap.logarithm(), _OVERLAPS_PART * FALSE_FINDINGS
        )
        side = side or between.side_of(reference, (1 - _OVERLAPS_PART) * FALSE_FINDINGS)
        return {
            "similarity": draws(shown.of_rows).estimate(truth["of_rows"], (0, 1)),
            "inter_origin_similarity": between.estimate(truth["of_origins"], (0, 1)),
            "intra_origin_similarity": draws(shown.within).estimate(truth["within"], (0, 1)),
            "effective_origins": _effective_origins(case, shown, full, truth["vendi"]),
            "reference_similarity": reference.estimate(bounds=(0, 1)),
            "vocabulary_overlap": overlap.estimate(truth["overlap"], (0, 1)),
            "reference_overlap": usual_overlap.estimate(bounds=(0, 1)),
            "finding": _FINDINGS[side if case.has_members else None],
            "by_origin": distribution(
                lambda chosen: shown.by_origin(chosen & full),
                found,
                case.members,
                truth["by_origin"],
                random,
            ),
            "origins": {"similarity": similarity, "intra_similarity": shown.within_origins()},
        }


def _overlap(case: Case, vectors: sparse.csr_array, bags: list[Array]) -> Measure:
    """The mean cosine of two bags' vocabularies, which a shared topic raises more plainly."""
    each = list(np.arange(len(bags))[:, None])
    return Similarities(case.word_vectors.vocabularies(vectors, bags), each).of_origins


def _effective_origins(
    case: Case, shown: Similarities, full: Array, truth: float | None
) -> Estimate:
    """Its interval takes the fewest and the most members that there may be, by their scores."""
    value, interval = shown.vendi(case.found & full), None
    share = case.findings["membership"]["share"].interval
    if share is not None and np.isfinite(value):
        ends = [value, *(shown.vendi(case.likeliest(end) & full) for end in share)]
        interval = (np.nanmin(ends), np.nanmax(ends))
    return Estimate(value=known(value), interval=interval, truth=known(truth))
