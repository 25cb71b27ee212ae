"""Checkpoints: `RUN/checkpoints/step-N/`, in formats that cannot carry code.

    shared.safetensors     weights, momenta, the queue, running sums: the same on all ranks
    rank-R.safetensors     that rank's rows of the banks with their ids, and its ZeRO momenta
    checkpoint.json        written last: the format version, the step and each file's checksum

DeepSpeed's own checkpoints are pickles, and would keep the first rank's banks only.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import load_file
from safetensors.torch import save as serialise
from torch import Tensor

from ..serving.atomic import replacing, write_text
from ..serving.errors import UserError
from ..serving.versions import require_known_version
from .learner import Learner
from .ranks import Ranks
from .run_folder import CHECKPOINTS

FORMAT_VERSION = 1
_INDEX = "checkpoint.json"
_SHARED = "shared.safetensors"


class Index(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    step: int
    ranks: int
    zero_stage: int
    history: list[dict[str, Any]]  # the lines of metrics.jsonl so far
    sha256: dict[str, str]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    index: Index

    def weights(self) -> dict[str, Tensor]:
        return _under("student", load_file(self.folder / _SHARED))

    def restore(self, learner: Learner) -> None:
        """Load all but the weights, which ZeRO needs before it starts."""
        ranks, stage = learner.ranks, learner.engine.zero_stage
        if stage and ranks.size != self.index.ranks:
            raise UserError(
                f"This run began on {self.index.ranks} ranks with ZeRO stage {stage}, which cannot "
                f"go on with {ranks.size}. Use {self.index.ranks} ranks; only stage 0 can change."
            )
        shared = load_file(self.folder / _SHARED)
        momenta = load_file(self.folder / _rank_file(ranks.rank)) if stage else shared
        learner.engine.load_momenta(_under("momentum", momenta))
        learner.memory.load_shared_state(_under("memory", shared))
        for name, tensor in _under("tally", shared).items():
            learner.tally.state[name].copy_(tensor)
        learner.step = self.index.step
        if banks := learner.memory.banks:
            for rank in range(self.index.ranks):  # whoever saved a row, its owner now takes it
                with safe_open(self.folder / _rank_file(rank), "pt") as file:
                    ids = file.get_tensor("bank.ids").to(ranks.device)
                    if (own := torch.isin(ids, banks.ids)).any():
                        rows = {name: file.get_tensor(f"bank.{name}") for name in banks.state()}
                        banks.load(
                            ids[own], {k: v[own.cpu()].to(ids.device) for k, v in rows.items()}
                        )


def save(run: Path, learner: Learner, history: list[dict[str, Any]], *, keep: int) -> None:
    """All ranks call this together. If any of them fails, earlier checkpoints stay as they are."""
    ranks, folder = learner.ranks, run / CHECKPOINTS / f"step-{learner.step:09d}"
    files = _contents(learner)

    def complete(checksums: list[dict[str, str]]) -> None:
        index = Index(
            step=learner.step,
            ranks=ranks.size,
            zero_stage=learner.engine.zero_stage,
            history=history,
            sha256={name: value for part in checksums for name, value in part.items()},
        )
        write_text(folder / _INDEX, index.model_dump_json())
        _prune(run, folder, keep)

    try:
        checksums = ranks.each(lambda: {name: _write(folder / name, files[name]) for name in files})
        ranks.first(lambda: complete(checksums))
    except OSError as error:
        if ranks.is_first:
            shutil.rmtree(folder, ignore_errors=True)
        raise UserError(
            f"Cannot write a checkpoint to {folder}: {error.strerror or error}. Earlier ones are "
            "untouched. Make room there, and run the same command again to go on."
        ) from error


def newest(run: Path, ranks: Ranks, warn: Callable[[str], None]) -> Checkpoint | None:
    """The latest checkpoint that is whole. The ranks share the work of checking it."""
    folders = ranks.first(lambda: _complete(run))
    for folder in reversed(folders):
        faults = [fault for fault in ranks.each(lambda f=folder: _fault(f, ranks)) if fault]  # type: ignore[misc]
        if not faults:
            return Checkpoint(folder, Index.model_validate_json((folder / _INDEX).read_bytes()))
        warn(f"{folder} is damaged ({faults[0]}); trying the checkpoint before it.")
    if folders:
        raise UserError(
            f"Every checkpoint in {run / CHECKPOINTS} is damaged. Restore one from a copy, "
            "or remove that folder to train from the start."
        )
    return None


def _contents(learner: Learner) -> dict[str, dict[str, Tensor]]:
    weights = learner.student.state_dict()
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise UserError(
            f"The weights are no longer finite at step {learner.step}, so they were not saved. "
            "Train into a new folder with a lower train.learning_rate."
        )
    shared = (
        _prefixed("student", weights)
        | _prefixed("memory", learner.memory.shared_state())
        | _prefixed("tally", learner.tally.state)
    )
    banks = learner.memory.banks
    own = _prefixed("bank", banks.state() | {"ids": banks.ids}) if banks else {}
    (own if learner.engine.zero_stage else shared).update(
        _prefixed("momentum", learner.engine.momenta())
    )
    return {_rank_file(learner.ranks.rank): own} | (
        {_SHARED: shared} if learner.ranks.is_first else {}
    )


def _write(file: Path, tensors: dict[str, Tensor]) -> str:
    # Serialised in memory, so that a full disk is an OSError and the checksum is of what we meant.
    content = serialise({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with replacing(file) as aside:
        aside.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def _fault(folder: Path, ranks: Ranks) -> str | None:
    try:
        content = json.loads((folder / _INDEX).read_bytes())
        require_known_version(content, FORMAT_VERSION, folder / _INDEX)
        index = Index.model_validate(content)
    except ValueError:
        return f"{_INDEX} cannot be read"
    for name, checksum in sorted(index.sha256.items())[ranks.rank :: ranks.size]:
        if not (folder / name).is_file():
            return f"{name} is missing"
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                return f"{name} does not match its checksum"
    return None


def _complete(run: Path) -> list[Path]:
    return sorted(index.parent for index in (run / CHECKPOINTS).glob(f"step-*/{_INDEX}"))


def _prune(run: Path, saved: Path, keep: int) -> None:
    """Drop old and unfinished checkpoints, and later ones: those were passed over as damaged."""
    kept = [folder for folder in _complete(run) if folder <= saved][-keep:]
    for folder in set((run / CHECKPOINTS).glob("step-*")) - set(kept):
        (folder / _INDEX).unlink(missing_ok=True)  # first, so that half a folder is no checkpoint
        shutil.rmtree(folder, ignore_errors=True)


def _rank_file(rank: int) -> str:
    return f"rank-{rank:05d}.safetensors"


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in tensors.items() if k.startswith(start)}
