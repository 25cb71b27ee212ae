"""A folder for each class, of links to the original files or copies of them."""

import shutil
from pathlib import Path

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.runs.exports.folders import filling, require_empty, safe_name
from newkind.runs.exports.items import Frame, Items, Selection, open_items, reading
from newkind.runs.exports.pictures import Pictures


def sort_images(run: Path, out: Path, selection: Selection, *, copy: bool = False) -> Items:
    """Fill `out`, which must be new or empty. On any failure it is left as it was."""
    out = require_empty(out)
    with open_items(run, selection) as items:
        items.require_originals(out)
        with filling(out) as root:
            pictures = Pictures(items, root)
            # A label that is fit to be a folder's name has the first claim to that name.
            labels = sorted(items.labels, key=lambda label: (safe_name(label) != label, label))
            folders = {label: pictures.names.claim(".", label) for label in labels}
            for folder in folders.values():
                (root / folder).mkdir()

            for frame in pictures.frames():
                if frame.has_boxes:
                    for (item, box), image in zip(frame.items, items.crops(frame), strict=True):
                        pictures.write_crop(image, folders[item.label], frame.path, box)
                    continue
                for item, _ in frame.items:
                    target = root / pictures.names.claim_like(folders[item.label], frame.path)
                    _copy(items, frame, target) if copy else _link(frame.url, target)
    return items


def _link(url: str | None, target: Path) -> None:
    if url is None or storage.is_remote(url):
        raise UserError("These images are not files on this machine, to link to. Add --copy.")
    try:
        target.symlink_to(url)
    except OSError:  # Windows keeps symbolic links for administrators
        try:
            target.hardlink_to(url)
        except OSError as error:
            raise UserError(
                f"Cannot link to {url}: {error.strerror}. Add --copy, or use another disk."
            ) from error


def _copy(items: Items, frame: Frame, target: Path) -> None:
    if frame.url is None or storage.is_remote(frame.url):
        target.write_bytes(items.read(frame))
    else:
        with reading(frame):
            shutil.copy2(frame.url, target)
