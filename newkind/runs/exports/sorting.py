"""A folder for each class, of links to the original files or copies of them."""

import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from newkind.core.errors import UserError
from newkind.runs.exports.folders import safe_name
from newkind.runs.exports.pictures import PictureWriter


def class_folders(pictures: PictureWriter, labels: Iterable[str], *, copy: bool) -> None:
    # A label that is fit to be a folder's name has the first claim to that name.
    ordered = sorted(labels, key=lambda label: (safe_name(label) != label, label))
    folders = {label: pictures.names.claim("", label) for label in ordered}

    @cache
    def folder_of(label: str) -> str:
        (pictures.root / folders[label]).mkdir()
        return folders[label]

    for frame in pictures.frames():
        if frame.has_boxes:
            crops = pictures.originals.crops(frame)
            for (item, box), image in zip(frame.items, crops, strict=True):
                pictures.write_crop(image, folder_of(item.label), frame, box)
            continue
        target = pictures.root / pictures.names.claim_like(folder_of(frame.first.label), frame.name)
        if not (frame.url and frame.is_local):
            target.write_bytes(pictures.originals.read(frame))
        elif copy:
            shutil.copy2(frame.url, target)
        else:
            _link(frame.url, target)


def _link(original: str, target: Path) -> None:
    try:
        target.symlink_to(original)
    except OSError:  # Windows keeps symbolic links for administrators
        try:
            target.hardlink_to(original)
        except OSError as error:
            raise UserError(
                f"Cannot link to {original}: {error.strerror}. Add --copy, or use another disk."
            ) from error
