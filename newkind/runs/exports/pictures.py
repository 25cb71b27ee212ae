"""Image files that other programs will see as the model saw them."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import ExifTags, Image

from newkind.core import metadata
from newkind.core.boxes import Box
from newkind.core.image_checks import JPEG_START
from newkind.core.images import read_picture, upright_size
from newkind.core.progress import progress
from newkind.runs.exports.folders import FileNames
from newkind.runs.exports.originals import Frame, Originals, decoding

JPEG_QUALITY = 95
_FRAMES_A_TICK = 32
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_WEB_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".webp")
_TURNED = range(2, 9)  # the EXIF orientations that are not upright


class ImageFile(NamedTuple):
    name: str  # from the root of the export
    size: tuple[int, int]


class PictureWriter:
    """Writes some frames' images under `root`."""

    def __init__(
        self, originals: Originals, frames: Sequence[Frame], root: Path, *, keep_metadata: bool
    ) -> None:
        self.originals = originals
        self.root = root
        self.names = FileNames()
        self._frames = frames
        self._keep_metadata = keep_metadata

    def frames(self) -> Iterator[Frame]:
        with progress(f"Writing {len(self._frames):,} images", len(self._frames)) as task:
            for done, frame in enumerate(self._frames, 1):
                yield frame
                if done % _FRAMES_A_TICK == 0:
                    task.update(done, len(self._frames))

    def write_whole(self, frame: Frame, folder: str) -> ImageFile:
        """Write the whole image, with no pixel changed.

        It keeps its encoding if a browser shows that and it needs no turning. Any other becomes
        an upright PNG: most training code ignores the EXIF orientation, and would then put every
        box in the wrong place.
        """
        data = self.originals.read(frame)
        can_stay = metadata.can_strip(data) and frame.name.lower().endswith(_WEB_SUFFIXES)
        with decoding(frame):
            if can_stay and data.startswith(JPEG_START):  # its header says all
                size, orientation = upright_size(data)
                if orientation not in _TURNED:
                    return ImageFile(self._copy(data, folder, frame), size)
            picture = read_picture(data, levels=self.originals.levels, allow_partial=True)

        is_turned = picture.exif.get(ExifTags.Base.Orientation) in _TURNED
        if can_stay and not is_turned and not picture.levelled:
            return ImageFile(self._copy(data, folder, frame), picture.image.size)
        name = self.names.claim_like(folder, frame.name, ".png")
        exif = metadata.upright_exif(data) if self._keep_metadata else b""
        picture.image.save(self.root / name, "PNG", exif=exif, compress_level=3)
        return ImageFile(name, picture.image.size)

    def write_crop(self, image: Image.Image, folder: str, frame: Frame, box: Box | None) -> str:
        """Write one box of a frame, as a JPEG if it comes from one. Return the file's name."""
        file = PurePosixPath(frame.name)
        stem = "_".join([file.stem, *map(str, box or ())])
        if file.suffix.lower() in _JPEG_SUFFIXES:
            name = self.names.claim(folder, stem, file.suffix)
            image.save(self.root / name, "JPEG", quality=JPEG_QUALITY)
        else:
            name = self.names.claim(folder, stem, ".png")
            image.save(self.root / name, "PNG")
        return name

    def _copy(self, data: bytes, folder: str, frame: Frame) -> str:
        name = self.names.claim_like(folder, frame.name)
        (self.root / name).write_bytes(data if self._keep_metadata else metadata.stripped(data))
        return name
