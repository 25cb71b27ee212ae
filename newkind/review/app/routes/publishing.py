"""Routes that bring decisions in from a file, and that write them out. Both have a preview."""

from typing import Annotated, Literal

from fastapi import Body, Query

from newkind.review.app import describe, replies, requests
from newkind.review.app.routes.router import new_router
from newkind.review.app.session import CurrentSession
from newkind.review.corrections import apply_import, plan_import
from newkind.review.preview import preview
from newkind.runs.run import Conflict

CsvFile = Annotated[bytes, Body(media_type="text/csv")]
Unclear = Annotated[
    Literal["take", "skip"] | None,
    Query(description="What to do with rows that may be edits or old predictions."),
]

router = new_router("Import and publish")


@router.post("/import/preview")
def preview_import(
    session: CurrentSession, file: CsvFile = b"", unclear: Unclear = None
) -> replies.ImportPreview:
    """What importing a CSV file would do. Nothing is changed."""
    plan = plan_import(session.run, file, "The file", unclear)
    return replies.ImportPreview(
        rows=plan.rows,
        new=plan.new,
        overwritten=plan.overwritten,
        new_classes=list(plan.new_classes),
        unclear=plan.unclear,
        examples=[
            replies.ImportExample(path=path, before=before, after=after)
            for path, before, after in plan.examples
        ],
    )


@router.post("/import")
def import_decisions(
    session: CurrentSession, file: CsvFile = b"", unclear: Unclear = None
) -> replies.StepOutcome:
    """Take the decisions of a CSV file, as one step."""
    run = session.run
    change = apply_import(run, plan_import(run, file, "The file", unclear))
    if change is not None:
        return describe.outcome(change)
    return replies.StepOutcome(
        summary="The file holds no decision that is new.",
        step=run.state.standing.step,
        recorded=False,
        changed=0,
        labels=[],
        question=None,
    )


@router.get("/preview")
def preview_publishing(session: CurrentSession) -> replies.PublishPreview:
    """How each class would change, and how the new model does on held-out labels."""
    draft = session.run.draft()
    found = preview(session.run, draft)
    return replies.PublishPreview(
        step=draft.state.standing.step,
        verdict=found.verdict,
        message=found.message,
        held_out=found.held_out,
        right_before=found.right_before,
        right_after=found.right_after,
        classes=[
            replies.ClassPreview.model_validate(change, from_attributes=True)
            for change in found.classes
        ],
    )


@router.post("/publish")
def publish(
    session: CurrentSession,
    body: Annotated[requests.PublishOptions, Body(default_factory=requests.PublishOptions)],
) -> replies.Published:
    """Write the decisions into the model, assignments.csv and the report."""
    run = session.run
    draft = run.draft()
    if body.step not in (None, draft.state.standing.step):
        raise Conflict("A decision was made since the preview. Look at it again.")
    if not body.accept_worse:
        found = preview(run, draft)
        if found.verdict == "worse":
            raise Conflict(f'{found.message} To publish it anyway, send {{"accept_worse": true}}.')
    kept = run.edited_copy
    card = run.publish(draft)
    return replies.Published(model=card.id, kept=None if kept is None else str(kept))
