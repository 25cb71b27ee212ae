"""How a run finds the runs of its earlier rounds: by relative path, checked by id."""

from collections.abc import Iterable
from pathlib import Path, PurePath

from newkind.core.errors import UserError
from newkind.runs.log.store import DecisionLog
from newkind.runs.results import EarlierRound, Results


def find_earlier(results: Results, earlier: EarlierRound) -> Results | None:
    """The run of an earlier round: where it was, or under any name beside that or this run."""
    recorded = Path(results.resolve(earlier.folder))
    for places in ([recorded], _inside(recorded.parent), _inside(results.run.resolve().parent)):
        for place in places:
            found = _if_finished(place)
            if found is not None and found.summary.run_id == earlier.run_id:
                return found
    return None


def find_previous(results: Results) -> Results:
    """The round before, for results of format 1 or 2, which hold only its absolute path.

    If it is not there, the two have probably moved together.
    """
    recorded = results.summary.previous_run or ""
    for place in (results.resolve(recorded), results.resolve(f"../{PurePath(recorded).name}")):
        found = _if_finished(Path(place))
        if found is not None and found.summary.run_id != results.summary.run_id:
            return found
    raise UserError(
        f"{results.run} started from the run {recorded}, which is not there any more. Its classes "
        f"and decisions would be lost. Put that run back, or beside {results.run}."
    )


def first_free_id(run: Path) -> int:
    """No cluster of this round or of an earlier one has had this id, or any above it."""
    summary = Results(run).summary
    used = [cluster.id for cluster in summary.clusters]
    used += DecisionLog(run, summary.run_id).cluster_ids()
    return max(summary.next_id, max(used) + 1)


def _inside(folder: Path) -> Iterable[Path]:
    return folder.glob("*/")


def _if_finished(folder: Path) -> Results | None:
    try:
        return Results(folder)
    except (UserError, OSError):
        return None
