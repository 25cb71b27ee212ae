"""The one rule for scores and predictions, whichever format they come in."""

from newkind.datasets.problems import Cause
from newkind.datasets.readers.entries import Author, Entry, Reading, Usage

_AUTHORS: dict[str, Author] = {
    **dict.fromkeys(("model", "prediction", "predicted", "auto", "machine"), "model"),
    **dict.fromkeys(("person", "human", "manual"), "person"),
}


def author_of(source: object) -> Author:
    """From a field called `source`, which may as well say where a photo came from."""
    return _AUTHORS.get(str(source).strip().lower(), "unknown")


def screen(entry: Entry, reading: Reading, usage: Usage) -> Entry:
    """Leave out an entry whose score is low, and take a model's class for no label."""
    if entry.problem or entry.author == "person":
        return entry
    if entry.score is not None:
        usage.flags.add("min_confidence")
        if reading.min_confidence is not None and entry.score < reading.min_confidence:
            return entry.failing(
                Cause.LOW_SCORE, f"{entry.where} has a score under --min-confidence"
            )
    if not entry.label or not _is_prediction(entry, reading):
        return entry

    usage.flags.add("accept_predictions")
    least = reading.accept_predictions
    if least is not None and (entry.score or 0) >= least:
        usage.remarks.add(f"Predictions with a score of {least:g} or more are taken as labels.")
        return entry
    return entry._replace(label="").failing(
        Cause.PREDICTION, f"{entry.where} is a model's prediction, not a label"
    )


def _is_prediction(entry: Entry, reading: Reading) -> bool:
    """A person gives no score, or 1. With --min-confidence, the user has said which to trust."""
    if entry.author == "model":
        return True
    if entry.score is None or not 0 <= entry.score < 1:
        return False
    return reading.min_confidence is None or reading.accept_predictions is not None
