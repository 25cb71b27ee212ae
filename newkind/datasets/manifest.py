"""manifest.json: which shards make up a data set, and how to tell that they are whole."""

import re
from typing import Literal

from pydantic import BaseModel, Field

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.levels import Levels
from newkind.core.versions import parse_versioned

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
SKIPPED = "skipped.csv"
SKIPPED_COLUMNS = ("path", "reason")

_SHA256 = r"^[0-9a-f]{64}$"
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")


class NoShards(UserError):
    """There is no manifest: nothing has been packed here yet."""


class ShardEntry(BaseModel, frozen=True):
    file: str  # relative to the manifest; `newkind index` may give an absolute path or a URL
    images: int = Field(gt=0)
    labelled: int = Field(ge=0)
    bytes: int = Field(gt=0)
    sha256: str = Field(pattern=_SHA256)
    index_sha256: str = Field(pattern=_SHA256)
    first_id: int | None = None  # keys count up from here, in the shards that `pack` wrote
    max_side: int | None = None
    levels: Levels | None = None  # with which `pack` stored sensor data as pictures

    @property
    def index_file(self) -> str:
        return index_file(self.index_sha256)


class Contents(BaseModel, frozen=True):
    """What was found in the inputs."""

    labelled: int
    unlabelled: int
    skipped: int
    skipped_by_cause: dict[str, int] = Field(default_factory=dict)
    class_sizes: dict[str, int] = Field(default_factory=dict)
    boxes: int = 0  # how many of the rows
    levels: Levels | None = None  # for `Preprocessing`
    how_read: tuple[str, ...] = ()  # each side's format and columns, as the summary prints them
    notes: tuple[str, ...] = ()


class Manifest(Contents, frozen=True):
    format_version: int = FORMAT_VERSION
    made_by: Literal["pack", "index"]
    benchmark: str | None = None
    fingerprint: str
    # Label numbers point into this. It only ever grows, since old shards hold those numbers.
    classes: tuple[str, ...]
    shards: tuple[ShardEntry, ...] = Field(min_length=1)

    @classmethod
    def load(cls, location: str) -> "Manifest":
        url = storage.join(location, MANIFEST)
        name = storage.shown(url)
        try:
            return parse_versioned(cls, storage.read(url), name)
        except (FileNotFoundError, NotADirectoryError):
            raise NoShards(
                f"There are no shards at {storage.shown(location)}: it has no {MANIFEST}. "
                "Write them with `newkind pack`, or use your own tar files with `newkind index`."
            ) from None
        except OSError as error:
            raise UserError(
                f"Cannot read {name}: {storage.describe(error)}. Check that you have access."
            ) from error
        except ValueError as error:
            raise UserError(
                f"{name} is damaged, or is another program's file. Restore it, or pack into "
                "an empty folder."
            ) from error

    def save(self, location: str) -> None:
        storage.write(storage.join(location, MANIFEST), self.model_dump_json(indent=1).encode())


def index_file(sha256: str) -> str:
    # Named by content, so that a new index never overwrites one that a manifest points to.
    return f"index/{sha256[:24]}.npz"


def locate(location: str, entry: ShardEntry) -> str:
    """Where the tar file is. A manifest from a server has no say over this machine's files."""
    if storage.is_remote(entry.file):
        allowed = storage.scheme(entry.file) in storage.SHARED_SCHEMES and "::" not in entry.file
        url = entry.file
    else:
        allowed = not (storage.is_remote(location) and _ABSOLUTE.match(entry.file))
        url = storage.join(location, entry.file)
    if not allowed:
        raise UserError(
            f"The manifest at {storage.shown(location)} names the shard "
            f"{storage.shown(entry.file)!r}, which is neither beside it nor on HTTP or an object "
            "store. Index the shards where they lie."
        )
    return url
