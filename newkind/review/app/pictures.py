"""The run's images for a browser. They come from the shards by number, never from a path."""

import io

from newkind.core.errors import UserError
from newkind.core.images import ImageError, decode
from newkind.runs.run import Run
from newkind.runs.shard_rows import shard_rows

_FIX = "If they have moved, start again with `newkind review RUN --shards SHARDS`."


class Pictures:
    def __init__(self, run: Run) -> None:
        self._images = run.images
        self._levels = run.card.preprocessing.levels
        self._rows = shard_rows(run)
        self._this_round = run.items.this_round

    def problem(self) -> str | None:
        """Why pictures will be missing, if they will."""
        absent = self._rows < 0
        if self._images is None or absent[self._this_round].all():
            return f"The shards that hold this run's images cannot be found. {_FIX}"
        if absent[self._this_round].any():
            count = absent[self._this_round].sum()
            return f"{count:,} of this run's images are not in the shards given. {_FIX}"
        try:
            self._images.read(int(self._rows[self._this_round][0]))
        except (UserError, OSError) as error:
            return f"{error} {_FIX}"
        if absent.any():
            return (
                f"{absent.sum():,} images of earlier rounds cannot be shown, because their shards "
                "are gone. Their labels still count. Restore those runs to see them."
            )
        return None

    def jpeg(self, item: int, side: int) -> bytes:
        """As the model's decoder sees it, no larger than `side` either way."""
        if self._images is None or self._rows[item] < 0:
            raise UserError(f"This image is not in the shards. {_FIX}")
        data = self._images.read(int(self._rows[item]))
        try:
            image = decode(data, side, levels=self._levels, allow_partial=True)
        except ImageError as error:
            raise UserError(f"This image cannot be shown: {error}.") from error
        image.thumbnail((side, side))
        file = io.BytesIO()
        image.save(file, "JPEG", quality=92, subsampling=0)
        return file.getvalue()
