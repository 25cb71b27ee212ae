"""The pile as a folder for each class, of links to the original files or copies of them."""

import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from newkind.core import storage
from newkind.core.atomic import PARTIAL_SUFFIX
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset, NoShards
from newkind.runs.assignments import Assignment, assign, open_run
from newkind.runs.results import Results

MAX_NAME_BYTES = 200  # most file systems allow 255, and a number may be added

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)


def sort_images(
    run: Path, out: Path, *, copy: bool = False, unlabelled: str | None = None
) -> tuple[int, int]:
    """Fill `out`, which must be new or empty. On any failure it is left as it was.

    Args:
        unlabelled: where the pile is now. By default, where it was when it was packed.

    Returns:
        The numbers of images and of folders.
    """
    out = out.expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(
            f"{out} exists and is not an empty folder. Delete it, or use another --out."
        )
    results, card = open_run(run)
    images = sorted(assign(results, card))
    if unlabelled is None:
        dataset = _shards(results, images)
        sources = [dataset.source(image.row) for image in images]
    else:
        pile = storage.resolve(unlabelled)
        sources = [storage.join(pile, image.path) for image in images]
    _check_sources(images, sources, out, copy)
    targets = _targets(images)
    folders = {target.parent for target in targets}

    with _filling(out) as aside:
        for folder in folders:
            (aside / folder).mkdir()
        for image, source, target in zip(images, sources, targets, strict=True):
            if source is None:  # it never was a file, as in CIFAR's archive
                (aside / target).write_bytes(dataset.read(image.row))
            else:
                (_copy if copy else _link)(source, aside / target)
    return len(images), len(folders)


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """Yield a hidden folder in `out`, whose content moves up into `out` on success."""
    existed = out.exists()
    aside = out / f".sorting{PARTIAL_SUFFIX}"
    aside.mkdir(parents=True)
    try:
        yield aside
    except BaseException:
        shutil.rmtree(aside if existed else out, ignore_errors=True)
        raise
    for folder in list(aside.iterdir()):
        folder.rename(out / folder.name)
    aside.rmdir()


def safe_name(text: str, suffix: str = "") -> str:
    """`text + suffix` as one visible file name that Linux, macOS and Windows all accept."""
    name = _FORBIDDEN.sub("_", unicodedata.normalize("NFC", text))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") + _FORBIDDEN.sub("_", suffix)
    name = re.sub(r"^[.\s-]|[.\s]$", "_", name)
    return f"_{name}" if _DEVICE.match(name) or not name else name


class _Names:
    """The names in one folder, kept distinct even where the file system ignores case."""

    def __init__(self) -> None:
        self._next_number: dict[str, int] = {}

    def claim(self, stem: str, suffix: str = "") -> str:
        name = safe_name(stem, suffix)
        first = name.casefold()
        while name.casefold() in self._next_number:
            name = safe_name(stem, f"-{self._next_number[first]}{suffix}")
            self._next_number[first] += 1
        self._next_number[name.casefold()] = 2
        return name


def _targets(images: Sequence[Assignment]) -> list[Path]:
    """`class/file` for each image. The pile's own folders are flattened."""
    classes = _Names()
    # A label that is fit to be a folder's name has the first claim to that name.
    labels = sorted({image.label for image in images}, key=lambda n: (safe_name(n) != n, n))
    folders = {label: (classes.claim(label), _Names()) for label in labels}
    targets = []
    for image in images:
        (folder, files), path = folders[image.label], PurePosixPath(image.path)
        targets.append(Path(folder, files.claim(path.stem, path.suffix[:10])))
    return targets


def _shards(results: Results, images: Sequence[Assignment]) -> Dataset:
    try:
        dataset = Dataset(results.shards)
    except NoShards as error:
        raise UserError(
            f"The shards that say where the images are have left {storage.shown(results.shards)}. "
            "Give the pile's folder with --unlabelled."
        ) from error
    if any(i.row >= len(dataset) or dataset.path(i.row) != i.path for i in images):
        raise UserError(
            f"The shards in {storage.shown(results.shards)} have changed since this run. "
            "Give the pile's folder with --unlabelled."
        )
    return dataset


def _check_sources(
    images: Sequence[Assignment], sources: Sequence[str | None], out: Path, copy: bool
) -> None:
    files = {
        source: image.path
        for image, source in zip(images, sources, strict=True)
        if source is not None and not storage.is_remote(source)
    }
    if not copy and not all(source in files for source in sources):
        raise UserError("These images are not files on this machine, to link to. Add --copy.")
    if missing := [file for file in files if not Path(file).is_file()]:
        raise UserError(
            f"{len(missing):,} of the {len(images):,} images are missing, such as {missing[0]}. "
            "If the pile has moved, say where it is now with --unlabelled."
        )
    if files:
        file, path = next(iter(files.items()))
        pile = Path(*Path(file).parts[: -len(PurePosixPath(path).parts)]).resolve()
        if out.is_relative_to(pile):
            raise UserError(
                f"{out} is inside the pile, {pile}, where the next run would find every image "
                "twice. Choose an --out outside it."
            )


def _link(source: str, target: Path) -> None:
    try:
        target.symlink_to(source)
    except OSError:  # Windows keeps symbolic links for administrators
        try:
            target.hardlink_to(source)
        except OSError as error:
            raise UserError(f"Cannot link to {source}: {error.strerror}. Add --copy.") from error


def _copy(source: str, target: Path) -> None:
    if not storage.is_remote(source):
        shutil.copy2(source, target)
        return
    try:
        storage.download(source, target)
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(
            f"Cannot read {storage.shown(source)}: {storage.describe(error)}. "
            "If the pile has moved, say where it is now with --unlabelled."
        ) from error
