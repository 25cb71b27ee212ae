"""Checkpoints: `RUN/checkpoints/step-N/`, in formats that cannot carry code.

    shared.safetensors     weights, momenta, the queue, running sums: the same on all ranks
    rank-R.safetensors     that rank's rows of the banks with their ids, and its ZeRO momenta
    checkpoint.json        written last: the format version, the step and each file's checksum

DeepSpeed's own checkpoints are pickles, and would keep the first rank's banks only.
"""

import hashlib
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from safetensors.torch import save as serialise
from torch import Tensor

from newkind.core.atomic import PARTIAL_SUFFIX, replacing, write_text
from newkind.core.errors import UserError
from newkind.core.overwrite import is_replaceable, json_with, require_replaceable
from newkind.core.versions import parse_versioned
from newkind.runs.files import CHECKPOINTS
from newkind.trainer.runtime.distributed import World

FORMAT_VERSION = 2
_INDEX = "checkpoint.json"
_SHARED = "shared.safetensors"
_FOLDER_NAME = re.compile(r"step-\d{9,}")
_DATA_FILE_NAME = re.compile(
    r"(shared|rank-\d{5,})\.safetensors|\.[0-9a-f]{12}" + re.escape(PARTIAL_SUFFIX)
)

log = logging.getLogger(__name__)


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
        return under("student", load_file(self.folder / _SHARED))

    def state(self, owned: np.ndarray, world: World) -> dict[str, Tensor]:
        """One rank's `state_dict`. Whichever rank saved a row of the banks, its owner takes it."""
        if self.index.zero_stage and world.size != self.index.ranks:
            raise UserError(
                f"This run began on {self.index.ranks} ranks with ZeRO stage "
                f"{self.index.zero_stage}, which cannot go on with {world.size}. "
                f"Use {self.index.ranks} ranks; only stage 0 can change."
            )
        state = load_file(self.folder / _SHARED)
        bank_parts = []
        for rank in range(self.index.ranks):
            saved = load_file(self.folder / _rank_file(rank))
            if rank == world.rank:
                state |= prefixed("momentum", under("momentum", saved))
            bank = under("bank", saved)
            if bank:
                is_own = torch.isin(bank["ids"], torch.from_numpy(owned))
                bank_parts.append({name: rows[is_own] for name, rows in bank.items()})
        if bank_parts:
            for name in bank_parts[0]:
                state[f"bank.{name}"] = torch.cat([part[name] for part in bank_parts])
        return _from_version_1(state) if self.index.format_version == 1 else state


def _from_version_1(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state that 0.1.0 and 0.2.0 saved, as it is saved today. The class sizes are kept."""
    for name in ("memory.prior_power", "memory.prior_reserve", "tally.sizes"):
        state.pop(name, None)
    if "memory.groups" in state:
        state["memory.clusters"] = state.pop("memory.groups")
    if "bank.writes" in state:
        state["bank.writes"] -= 1  # the first fill counted as a write
    return {name.replace("tally.", "epoch_stats."): tensor for name, tensor in state.items()}


class Checkpointer:
    def __init__(
        self, run: Path, world: World, *, zero_stage: int, seconds: float, keep: int
    ) -> None:
        self._run = run
        self._world = world
        self._zero_stage = zero_stage
        self._seconds = seconds
        self._keep = keep
        self._saved_at = time.monotonic()

    def age(self) -> float:
        return time.monotonic() - self._saved_at

    @property
    def is_due(self) -> bool:
        return self.age() >= self._seconds

    def save(self, step: int, state: dict[str, Tensor], history: list[dict[str, Any]]) -> None:
        """All ranks call this together. If any fails, earlier checkpoints stay as they are."""
        if not all(tensor.isfinite().all() for tensor in under("student", state).values()):
            raise UserError(
                f"The weights are no longer finite at step {step}, so they were not saved. "
                "Train into a new folder with a lower train.learning_rate."
            )
        world = self._world
        folder = self._run / CHECKPOINTS / f"step-{step:09d}"
        world.on_main(lambda: require_replaceable(folder, _is_ours))
        files = self._files(state)

        def complete(checksums: list[dict[str, str]]) -> None:
            index = Index(
                step=step,
                ranks=world.size,
                zero_stage=self._zero_stage,
                history=history,
                sha256={name: value for part in checksums for name, value in part.items()},
            )
            write_text(folder / _INDEX, index.model_dump_json())
            _prune(self._run, folder, self._keep)

        try:
            checksums = world.on_each(lambda: {k: _write(folder / k, v) for k, v in files.items()})
            world.on_main(lambda: complete(checksums))
        except OSError as error:
            if world.is_main:
                _remove(folder)
            raise UserError(
                f"Cannot write a checkpoint to {folder}: {error.strerror or error}. Earlier ones "
                "are untouched. Make room there, and run the same command again to go on."
            ) from error
        self._saved_at = time.monotonic()

    def _files(self, state: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
        sharded = ("bank.", "momentum.") if self._zero_stage else ("bank.",)
        files = {
            _rank_file(self._world.rank): {k: state[k] for k in state if k.startswith(sharded)}
        }
        if self._world.is_main:
            files[_SHARED] = {k: state[k] for k in state if not k.startswith(sharded)}
        return files


def newest(run: Path, world: World) -> Checkpoint | None:
    """The latest checkpoint that is whole. The ranks share the work of checking it."""
    folders = world.on_main(lambda: _complete(run))
    for folder in reversed(folders):
        faults = [fault for fault in world.on_each(lambda f=folder: _fault(f, world)) if fault]  # type: ignore[misc]
        if not faults:
            return Checkpoint(folder, Index.model_validate_json((folder / _INDEX).read_bytes()))
        log.warning("%s is damaged (%s); trying the checkpoint before it.", folder, faults[0])
    if folders:
        raise UserError(
            f"Every checkpoint in {run / CHECKPOINTS} is damaged. Restore one from a copy, "
            "or remove that folder to train from the start."
        )
    return None


def _write(file: Path, tensors: dict[str, Tensor]) -> str:
    # Serialised in memory, so that a full disk is an OSError and the checksum is of what we meant.
    content = serialise({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with replacing(file) as aside:
        aside.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def _fault(folder: Path, world: World) -> str | None:
    try:
        index = parse_versioned(Index, (folder / _INDEX).read_bytes(), folder / _INDEX)
    except ValueError:
        return f"{_INDEX} cannot be read"
    for name, checksum in sorted(index.sha256.items())[world.rank :: world.size]:
        if not (folder / name).is_file():
            return f"{name} is missing"
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                return f"{name} does not match its checksum"
    return None


def _is_ours(folder: Path) -> bool:
    """Whether it is one of our checkpoints: whole, damaged or half written."""
    if not folder.is_dir() or not _FOLDER_NAME.fullmatch(folder.name):
        return False
    return bool(_data_files(folder)) or json_with("zero_stage", "sha256")(folder / _INDEX)


def _complete(run: Path) -> list[Path]:
    """The checkpoints whose last file was written, oldest first."""
    folders = [index.parent for index in (run / CHECKPOINTS).glob(f"step-*/{_INDEX}")]
    return sorted(folder for folder in folders if is_replaceable(folder, _is_ours))


def _prune(run: Path, saved: Path, keep: int) -> None:
    """Drop old and unfinished checkpoints, and later ones: those were passed over as damaged."""
    kept = [folder for folder in _complete(run) if folder <= saved][-keep:]
    for folder in (run / CHECKPOINTS).glob("step-*"):
        if folder not in kept and not folder.is_symlink() and is_replaceable(folder, _is_ours):
            _remove(folder)


def _remove(folder: Path) -> None:
    """Delete a checkpoint's own files. One that somebody else put there stays, with the folder."""
    with suppress(OSError):
        (folder / _INDEX).unlink(missing_ok=True)  # first, so that half a folder is no checkpoint
        for file in _data_files(folder):
            file.unlink()
        folder.rmdir()


def _data_files(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if _DATA_FILE_NAME.fullmatch(file.name)]


def _rank_file(rank: int) -> str:
    return f"rank-{rank:05d}.safetensors"


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in tensors.items() if k.startswith(start)}
