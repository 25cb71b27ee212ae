"""What the routes answer. The page's types are generated from these."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from newkind.review.queue import Reason


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ErrorReply(Reply):
    error: str
    """What happened, and what to do."""


class Ready(Reply):
    ready: bool


class RunnerUp(Reply):
    label: str
    confidence: float


class ItemDetails(Reply):
    """An image, or a box in one."""

    id: int
    path: str
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None
    label: str
    confidence: float
    source: Literal["person", "model"]
    labelled: bool
    """It came with a training label, and so is not in the pile."""
    checked: bool
    """Its label was confirmed a second time."""
    round: int
    rejected: list[str]
    """The classes that a person said it is not in."""
    alternatives: list[RunnerUp]
    reason: Reason | None = None
    """In the queue: why it is asked about."""
    suggested: str | None = None
    """Among the label mistakes: the class that it looks like."""


class Images(Reply):
    images: list[ItemDetails]


class Ids(Reply):
    ids: list[int]


class Matches(Images):
    ids: list[int]
    """All the matches, best first."""
    by_words: bool
    """Every item was ranked by what it shows, so only the first ones match."""
    note: str | None = None
    """As `words.note` in /api/state."""


class SearchFilters(Reply):
    folders: list[str]
    dated: bool
    """Some images have a capture date."""
    columns: dict[str, list[str]]
    """Each extra column, with its commonest values."""


class GrowthPage(Images):
    done: bool
    """The class's edge is found. `images` then holds the next best."""


class ClassExamples(Reply):
    label: str
    ids: list[int]


class Pairs(Reply):
    pairs: list[list[ClassExamples]]
    """Two classes each. A merge should keep the second one's name."""


class HalfExamples(Reply):
    size: int
    ids: list[int]
    """Its typical images."""
    decided: int
    """Its other images that are decided. If the half leaves the class, those are taken back."""


class Halves(Reply):
    halves: list[HalfExamples]


class MapPlaces(Reply):
    ids: list[int]
    x: list[float]
    y: list[float]
    classes: list[int]
    """Indices into `labels`."""
    labels: list[str]


class ClassSummary(Reply):
    label: str
    cluster: int
    """The class's id, which a rename keeps."""
    clusters: list[int]
    """That id, and those of all classes that were merged into it."""
    status: Literal["old", "new"]
    unnamed: bool
    size: int
    """Its items in the piles of all rounds."""
    decided: int
    labelled: int
    cover: int | None
    """Its most typical item."""
    suggestions: list[str]
    """Possible names. None is ever applied by itself."""


class Candidate(Reply):
    ids: list[int]
    decided: int
    suggestions: list[str]
    expected: str | None
    """The name in the user's vocabulary that these items match best, if they were found so."""


class WordsStatus(Reply):
    searchable: bool
    """A search looks at what the images show, and not only at their paths."""
    note: str | None
    """How to add words, or that they work poorly on these images."""


class SpotCheckEstimate(Reply):
    """The share of undecided items that is predicted right, with a 95% interval."""

    right: float
    low: float
    high: float
    images: int
    since: int
    """Decisions made after the last spot check."""


class Overview(Reply):
    title: str
    run: str
    round: int
    step: int
    undo: str | None
    """The summary of the step that /api/undo would take back."""
    redo: str | None
    published: bool
    edited: bool
    """assignments.csv was edited by hand."""
    problem: str | None
    """Why some pictures cannot be shown."""
    pile: int
    """Items in this round's pile."""
    decided: int
    earlier: int
    """Items in the piles of earlier rounds."""
    earlier_decided: int
    estimate: SpotCheckEstimate | None
    mistakes: int
    pairs: int
    classes: list[ClassSummary]
    candidates: list[Candidate]
    """The likeliest new class first. They are ranked again after each step."""
    words: WordsStatus


class NamingQuestion(Reply):
    """The new class may be all of an unnamed cluster. /api/rename answers yes."""

    cluster: str
    size: int
    name: str


class StepOutcome(Reply):
    summary: str
    step: int
    """The last step in force, just after this change."""
    recorded: bool
    """The change added that step. Undo and redo add none."""
    changed: int
    """How many other items are now predicted in another class."""
    labels: list[str]
    """The classes that items were put in, as the run spells them."""
    question: NamingQuestion | None


class HistoryStep(Reply):
    step: int
    time: datetime
    summary: str
    reverted: bool
    revertible: bool


class History(Reply):
    steps: list[HistoryStep]
    """Newest first."""


class ImportExample(Reply):
    path: str
    before: str
    after: str


class ImportPreview(Reply):
    rows: int
    new: int
    """Decisions on items that have none."""
    overwritten: int
    """Decisions that replace a person's label."""
    new_classes: list[str]
    unclear: int
    """Rows of an older file that may be edits or old predictions."""
    examples: list[ImportExample]


class ClassPreview(Reply):
    label: str
    before: int
    """Its items as published."""
    after: int
    held_out: int
    right_before: int
    right_after: int


class PublishPreview(Reply):
    step: int
    verdict: Literal["better", "same", "worse", "unknown"]
    message: str
    held_out: int
    right_before: int
    right_after: int
    classes: list[ClassPreview]


class Published(Reply):
    model: str
    kept: str | None
    """Where a hand-edited assignments.csv was kept."""
