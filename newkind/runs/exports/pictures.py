"""Image files that other programs will see as the model saw them."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from PIL import ExifTags, Image

from newkind.core.boxes import Box
from newkind.core.image_checks import JPEG_START
from newkind.core.images import decode, read_picture, upright_size
from newkind.core.progress import progress
from newkind.runs.exports.folders import Names
from newkind.runs.exports.items import Frame, Items, reading

JPEG_QUALITY = 95
_FRAMES_A_TICK = 32
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_WEB_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".webp")
_WEB_STARTS = (JPEG_START, b"\x89PNG", b"RIFF")


class Pictures:
    """Writes under `root`. Each method returns the new file's path from there."""

    def __init__(self, items: Items, root: Path) -> None:
        self._items, self.root, self.names = items, root, Names(items.database)

    def frames(self) -> Iterator[Frame]:
        with progress("Writing images", self._items.count) as task:
            done = 0
            for at, frame in enumerate(self._items.frames()):
                yield frame
                done += len(frame.items)
                if at % _FRAMES_A_TICK == 0:
                    task.update(done, self._items.count)

    def write_frame(self, frame: Frame, folder: str) -> tuple[str, tuple[int, int]]:
        """The whole image, and its size.

        It keeps its bytes if a browser shows them and they need no turning: most training code
        ignores the EXIF orientation, and would then put every box in the wrong place.
        """
        data, levels = self._items.read(frame), self._items.card.preprocessing.levels
        as_it_is = data.startswith(_WEB_STARTS) and frame.path.lower().endswith(_WEB_SUFFIXES)
        with reading(frame):
            if data.startswith(JPEG_START):  # its header says all
                (size, orientation), image = upright_size(data), None
            else:
                picture = read_picture(data, levels=levels)
                image, size = picture.image, picture.image.size
                orientation = picture.exif.get(ExifTags.Base.Orientation, 1)
                as_it_is &= not picture.levelled
            if not as_it_is or orientation != 1:
                return self._save(image or decode(data), folder, frame.path), size
        name = self.names.claim_like(folder, frame.path)
        (self.root / name).write_bytes(data)
        return name, size

    def write_crop(self, image: Image.Image, folder: str, path: str, box: Box | None) -> str:
        file = PurePosixPath(path)
        stem = "_".join(map(str, (file.stem, *(box or ()))))
        return self._save(image, folder, stem + file.suffix)

    def _save(self, image: Image.Image, folder: str, path: str) -> str:
        if path.lower().endswith(_JPEG_SUFFIXES):
            name = self.names.claim_like(folder, path)
            image.save(self.root / name, "JPEG", quality=JPEG_QUALITY)
        else:
            name = self.names.claim_like(folder, path, ".png")
            image.save(self.root / name, "PNG")
        return name
