"""Label mistakes: labels, from training or from review, that the evidence speaks against."""

from functools import lru_cache

from newkind.features.label_noise import suspect_labels
from newkind.runs.labels.state import State


@lru_cache(1)
def likely_mistakes(state: State) -> dict[int, int]:
    """Item -> the class that the other labels suggest for it. The strongest evidence is first."""
    examples = state.answers.examples
    suspects = suspect_labels(
        state.points[examples], state.known[examples], state.items.groups[examples]
    )
    items = examples[suspects.indices]
    unchecked = ~state.checked[items]
    return dict(zip(items[unchecked].tolist(), suspects.suggested[unchecked].tolist(), strict=True))
