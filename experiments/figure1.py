"""Draws Figure 1 from `figure1.toml`, and prints how each score ranks the clients."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import fedinspect
from fedinspect.contribution.totals import rank_correlation

sweep = fedinspect.sweep(Path(__file__).with_name("figure1.toml"))
readings: dict[str, dict[str, list[np.ndarray]]] = {}
for run in sweep.runs:
    scores = {name: np.array(score.values) for name, score in run.result.contribution.items()}
    # Had every client evaluated on the shared rows, it would have reported the gain less its I1I.
    said = run.result.rounds[-1].eval - run.result.rounds[0].eval - scores["i1i"]
    scores["eee, shared rows"] = said.sum() - said
    for name, values in scores.items():
        readings.setdefault(run.setting, {}).setdefault(name, []).append(values)

figure, correlations = Figure((11, 2 * len(readings)), layout="constrained"), {}
for row, (reading, scores) in zip(figure.subfigures(len(readings)), readings.items(), strict=True):
    row.suptitle(reading)
    for axes, (name, values) in zip(row.subplots(1, len(scores)), scores.items(), strict=True):
        # Less each seed's mean over clients, since a common offset says nothing of who is better.
        centred = np.array(values) - np.mean(values, axis=1, keepdims=True)
        margin = 2.045 * centred.std(axis=0, ddof=1) / np.sqrt(len(centred))
        axes.bar(["0.1", "0.3", "0.5"], centred.mean(axis=0), yerr=margin, capsize=3)
        axes.set_xlabel(name)
        pairs = zip(values, scores["shapley"], strict=True)
        correlations[reading, name] = pd.Series(
            [rank_correlation(*pair) for pair in pairs], dtype=float
        ).mean()
figure.supxlabel("each client's noise")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "figure1.png", dpi=80)
print("Mean rank correlation with Shapley")
print(pd.Series(correlations).unstack().round(2).to_string())
