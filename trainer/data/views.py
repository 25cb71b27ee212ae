"""Augmented views of images: a random crop and a flip, as in the papers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import MAX_ASPECT, ImageError, Preprocessing, decode
from newkind.datasets.joined import Images
from newkind.trainer.data.stream import ImageFile, in_order


@dataclass(frozen=True)
class Views:
    dataset: Images
    preprocessing: Preprocessing
    flip: bool

    def canvas(self, row: int, file: bytes, *, exact: bool = True) -> np.ndarray:
        """Decode and resize once, for all of an image's views. `exact` gives serving's pixels."""
        try:
            if exact or self.preprocessing.framing != "centre":
                return self.preprocessing.canvas(file)
            return _quick_canvas(file, self.preprocessing)
        except ImageError as error:
            shards = storage.shown(self.dataset.location)
            raise UserError(
                f"Cannot decode {self.dataset.path(row)} in {shards}: {error}. "
                "Pack the images again; `newkind pack` leaves out those that it cannot read."
            ) from error

    def augmented(self, canvas: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """The view that three numbers in [0, 1) choose: uint8 [S, S, 3]."""
        window, mirrored = self.window(canvas.shape, chance)
        return canvas[window][:, ::-1] if mirrored else canvas[window]

    def window(self, shape: Sequence[int], chance: np.ndarray) -> tuple[tuple[slice, slice], bool]:
        """Where that view lies in a canvas of this shape, and whether it is mirrored."""
        size = self.preprocessing.size
        top, left = (chance[:2] * (np.array(shape[:2]) - size + 1)).astype(int).tolist()
        mirrored = self.flip and chance[2] < 0.5
        return (slice(top, top + size), slice(left, left + size)), mirrored

    def pairs(self, samples: Sequence[ImageFile], *, seed: int, step: int) -> np.ndarray:
        """Two fresh views of each image: uint8 [2, b, S, S, 3]."""
        pairs = self._blank(2, len(samples))
        for index, (row, file) in enumerate(samples):
            canvas = self.canvas(row, file, exact=False)
            for view, chance in enumerate(fresh_chances(seed, row, step)):
                pairs[view, index] = self.augmented(canvas, chance)
        return pairs

    def lasting(self, samples: Sequence[ImageFile], views: Sequence[int]) -> np.ndarray:
        """The views with these numbers of each image: uint8 [v, b, S, S, 3].

        View 0 is the centre crop that serving uses. The others depend on the image's bytes and
        not on a seed, so that all runs share one cache.
        """
        crops = self._blank(len(views), len(samples))
        for index, (row, file) in enumerate(samples):
            canvas = self.canvas(row, file)
            for place, view in enumerate(views):
                chance = np.random.default_rng([int(self.dataset.digests[row]), view]).random(3)
                crop = self.augmented(canvas, chance) if view else self.preprocessing.centre(canvas)
                crops[place, index] = crop
        return crops

    def numbered(self, rows: np.ndarray, view: int = 0) -> np.ndarray:
        """Read the images, and make one lasting view of each: uint8 [b, S, S, 3]."""
        return self.lasting(list(in_order(self.dataset, rows)), [view])[0]

    def _blank(self, views: int, images: int) -> np.ndarray:
        size = self.preprocessing.size
        return np.empty((views, images, size, size, 3), np.uint8)


def fresh_chances(seed: int, row: int, step: int) -> np.ndarray:
    """[2, 3] the numbers that choose an image's two views at a step."""
    return np.random.default_rng([seed, row, step]).random((2, 3))


def filled(image: Tensor, side: int) -> Tensor:
    """[3, H, W] -> a canvas [h, w, 3] whose short side is `side`."""
    extents = np.array(image.shape[1:])
    kept = np.minimum(extents, MAX_ASPECT * extents.min())
    top, left = (extents - kept) // 2
    height, width = kept
    inside = image[None, :, top : top + height, left : left + width]
    size = (kept * side // extents.min()).tolist()
    return F.interpolate(inside, size, mode="bicubic", antialias=True)[0].permute(1, 2, 0)


def _quick_canvas(file: bytes, preprocessing: Preprocessing) -> np.ndarray:
    """`Preprocessing.canvas` at half the cost: no spare resolution, and a vectorised filter."""
    pixels = np.array(
        decode(file, preprocessing.side, levels=preprocessing.levels, allow_partial=True)
    )
    return filled(torch.from_numpy(pixels).permute(2, 0, 1), preprocessing.side).numpy()
