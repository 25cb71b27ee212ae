"""What `newkind words` keeps in a run: the items' embeddings, and those of the names.

Embeddings are filed by the items' digests, a chunk at a time. So the work can stop and go on,
and a later round can take over an earlier one's.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from newkind.core.atomic import replacing, write_text
from newkind.core.errors import UserError
from newkind.core.versions import parse_versioned
from newkind.features.vectors import Indices, Mask, Points
from newkind.words.naming import Verdict

MANIFEST = "words.json"  # written last, so it marks the words as complete
_HEX = "[0-9a-f]"


class WordsManifest(BaseModel, frozen=True):
    format_version: int = 1
    model: str
    encoder: str  # the key of the shared text encoder, and the folder of this model's embeddings
    names: tuple[str, ...]  # those that may be suggested, then the other old classes
    offered: int  # how many may be suggested
    own_list: bool  # whether those are the user's, and not general nouns
    old: tuple[int, ...]  # where the old classes are among the names
    names_file: str  # the names' embeddings
    verdict: Verdict


class WordsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> WordsManifest | None:
        """None until the words are complete."""
        file = self.path / MANIFEST
        if not file.is_file():
            return None
        with _whole(file):
            return parse_versioned(WordsManifest, file.read_bytes(), file)

    def images(self, encoder: str) -> "ImageEmbeddings":
        return ImageEmbeddings(self.path / encoder)

    def name_embeddings(self, manifest: WordsManifest) -> Points:
        with _whole(self.path / manifest.names_file):
            embeddings: Points = np.load(self.path / manifest.names_file)
        return embeddings

    def complete(self, manifest: WordsManifest, name_embeddings: Points) -> None:
        """Switch to this manifest at once, then delete what only the one before needed."""
        _save(self.path / manifest.names_file, name_embeddings)
        write_text(self.path / MANIFEST, manifest.model_dump_json(indent=2))
        for file in self.path.glob(f"names-{12 * _HEX}.npy"):
            if file.name != manifest.names_file:
                file.unlink()
        for folder in self.path.glob(f"v[0-9]-{16 * _HEX}/"):
            if folder.name != manifest.encoder:
                shutil.rmtree(folder)


class ImageEmbeddings:
    """Only the digests are held in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, digests: Indices, embeddings: Points) -> None:
        fields = [("digest", np.uint64), ("embedding", np.float16, embeddings.shape[1:])]
        chunk = np.empty(len(digests), fields)
        chunk["digest"] = digests
        chunk["embedding"] = embeddings
        _save(self._new_file(), chunk)
        self.__dict__.pop("_index", None)

    def take_from(self, other: "ImageEmbeddings", digests: Indices) -> None:
        """Copy those of these items' embeddings that only `other` has."""
        for file in other._index.files:
            chunk = _open(file)
            wanted = np.isin(chunk["digest"], digests) & ~self.has(chunk["digest"])
            if wanted.any():
                _save(self._new_file(), chunk[wanted])
        self.__dict__.pop("_index", None)

    def has(self, digests: Indices) -> Mask:
        return self._index.places(digests) >= 0

    def of(self, digests: Indices) -> Points:
        """[n, D] float32; zeros for an item that has none."""
        index = self._index
        if not index.files:
            raise UserError(f"{self._folder} is missing. Run `newkind words RUN` again.")
        [width] = _open(index.files[0])["embedding"].shape[1:]
        places = index.places(digests)
        chunks = np.searchsorted(index.starts, places, "right") - 1
        embeddings = np.zeros((len(digests), width), np.float32)
        for chunk in np.unique(chunks[places >= 0]).tolist():
            wanted = np.flatnonzero(chunks == chunk)
            rows = places[wanted] - index.starts[chunk]
            embeddings[wanted] = _open(index.files[chunk])["embedding"][rows]
        return embeddings

    def _new_file(self) -> Path:
        return self._folder / f"{uuid.uuid4().hex[:12]}.npy"

    @cached_property
    def _index(self) -> "_DigestIndex":
        return _DigestIndex(sorted(self._folder.glob(f"{12 * _HEX}.npy")))


class _DigestIndex:
    """Where each digest lies in the chunks, laid end to end."""

    def __init__(self, files: list[Path]) -> None:
        parts = [np.array(_open(file)["digest"]) for file in files]
        digests = np.concatenate([np.zeros(0, np.uint64), *parts])
        self.files = files
        self.starts = np.cumsum([0, *map(len, parts)])
        self._order = np.argsort(digests)
        self._sorted = digests[self._order]

    def places(self, digests: Indices) -> Indices:
        """-1 for a digest that is not there."""
        if not len(self._sorted):
            return np.full(len(digests), -1)
        nearest = np.searchsorted(self._sorted, digests) % len(self._sorted)
        return np.where(self._sorted[nearest] == digests, self._order[nearest], -1)


def _save(file: Path, array: np.ndarray) -> None:
    with replacing(file) as aside, aside.open("wb") as out:
        np.save(out, array)


def _open(file: Path) -> np.ndarray:
    with _whole(file):
        chunk: np.ndarray = np.load(file, "r")
    return chunk


@contextmanager
def _whole(file: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise UserError(
            f"{file} is missing or damaged. Delete it, and run `newkind words RUN` again."
        ) from error
