"""Rounds add up: a run that starts from another knows all that the earlier ones were told.

`past` reads the earlier rounds, `training` turns them into the next round's training set, and
`handover` stores them with its results. docs/rounds.md describes what is carried over.
"""

from newkind.runs.rounds.handover import complete_results
from newkind.runs.rounds.training import describe_carried, following_members, next_round

__all__ = ["complete_results", "describe_carried", "following_members", "next_round"]
