"""Stored records of earlier formats, brought up to today's."""

from typing import Any

from fedinspect.results.record import FORMAT

_FOR_COMPARISON_IN_FORMAT_1 = ("eee", "ee", "peer")


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's or a sweep's JSON."""
    if stored["format"] == FORMAT:
        return stored
    if "runs" in stored:
        runs = [run | {"result": upgraded(run["result"])} for run in stored["runs"]]
        return stored | {"format": FORMAT, "runs": runs}
    for name, score in stored["contribution"].items():
        score["meaning"] = "comparison" if name in _FOR_COMPARISON_IN_FORMAT_1 else "step"
    for summary in stored["rounds"]:
        summary["headline"] = summary["accuracy"]
    if stored["scoring"] and "shapley" in stored["contribution"]:
        stored["scoring"]["reference"] = "shapley"
    if data := stored["data"]:
        rows, trivial = data["validation_rows"], data["majority_accuracy"]
        stored["validation"] = {"rows": rows, "headline": "accuracy", "trivial": trivial}
    return stored | {"format": FORMAT}


def upgraded_round(stored: dict[str, Any]) -> dict[str, Any]:
    """A round's JSON from a checkpoint in format 1."""
    summary = stored["summary"]
    summary |= {"headline": summary["accuracy"], "eval": summary["eval"] or -summary["loss"]}
    return stored | {"coalition_model": "replayed" if stored["replayed"] else "summed"}
