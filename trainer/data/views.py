"""Augmented views of images: a random crop and a flip, as in the papers."""

from dataclasses import dataclass

import numpy as np

from newkind.core.errors import UserError
from newkind.core.images import ImageError, Preprocessing
from newkind.datasets.joined import Images


@dataclass(frozen=True)
class Views:
    dataset: Images
    preprocessing: Preprocessing
    flip: bool

    def canvas(self, row: int) -> np.ndarray:
        """Decode and resize once, for all of an image's views."""
        try:
            return self.preprocessing.canvas(self.dataset.read(row))
        except ImageError as error:
            raise UserError(
                f"Cannot decode {self.dataset.path(row)} in {self.dataset.location}: {error}. "
                "Pack the images again; `newkind pack` leaves out those that it cannot read."
            ) from error

    def augmented(self, canvas: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """The view that three numbers in [0, 1) choose: uint8 [S, S, 3]."""
        size = self.preprocessing.size
        top, left = (chance[:2] * (np.array(canvas.shape[:2]) - size + 1)).astype(int)
        crop = canvas[top : top + size, left : left + size]
        return crop[:, ::-1] if self.flip and chance[2] < 0.5 else crop

    def pairs(self, rows: np.ndarray, *, seed: int, step: int) -> np.ndarray:
        """Two fresh views of each image: uint8 [2, b, S, S, 3]."""
        size = self.preprocessing.size
        pairs = np.empty((2, len(rows), size, size, 3), np.uint8)
        for index, row in enumerate(rows.tolist()):
            canvas = self.canvas(row)
            for view, chance in enumerate(np.random.default_rng([seed, row, step]).random((2, 3))):
                pairs[view, index] = self.augmented(canvas, chance)
        return pairs

    def numbered(self, rows: np.ndarray, view: int = 0) -> np.ndarray:
        """One lasting view of each image: uint8 [b, S, S, 3].

        View 0 is the centre crop that serving uses. The others depend on the image's bytes and
        not on a seed, so that all runs share one cache.
        """
        crops = []
        for row in rows.tolist():
            canvas = self.canvas(row)
            chance = np.random.default_rng([int(self.dataset.digests[row]), view]).random(3)
            crops.append(
                self.augmented(canvas, chance) if view else self.preprocessing.centre(canvas)
            )
        return np.stack(crops)
