"""Training views that a GPU decodes (with nvJPEG) and cuts, where the cores cannot feed it."""

import io
from collections.abc import Sequence

import torch
from PIL import ExifTags, Image
from torch import Tensor

from newkind.core.image_checks import JPEG_END, JPEG_START
from newkind.core.images import read_exif
from newkind.trainer.data.stream import Sample
from newkind.trainer.data.views import Views, filled, fresh_chances

MAX_PIXELS = 2_000_000  # a batch is decoded whole, where a core would skip the spare resolution


def pairs_on_device(
    views: Views, samples: Sequence[Sample], device: torch.device, *, seed: int, step: int
) -> Tensor:
    """`Views.pairs`, to a few grey levels. The host still decodes what is not a plain JPEG."""
    # Deprecated for TorchCodec in torchvision 0.29. Imported here, its removal breaks no other run.
    from torchvision.io import ImageReadMode, decode_jpeg

    preprocessing = views.preprocessing
    usual = preprocessing.framing == "centre" and not preprocessing.levels
    files = {row: file for row, file in samples if usual and _is_plain_jpeg(file)}
    encoded = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files.values()]
    images = decode_jpeg(encoded, ImageReadMode.RGB, device) if files else []
    decoded, crops = dict(zip(files, images, strict=True)), []
    for row, file in samples:
        if row in decoded:
            canvas = filled(decoded[row].float(), preprocessing.side).round().clamp(0, 255).byte()
        else:
            canvas = torch.from_numpy(views.canvas(row, file, exact=False)).to(device)
        for chance in fresh_chances(seed, row, step):
            window, mirrored = views.window(canvas.shape, chance)
            crops.append(canvas[window].flip(1) if mirrored else canvas[window])
    return torch.stack(crops).unflatten(0, (-1, 2)).transpose(0, 1)


def _is_plain_jpeg(file: bytes) -> bool:
    """Whether decoding is all that it needs: no turn, no colour profile, no mending."""
    if not (file.startswith(JPEG_START) and file.endswith(JPEG_END)):
        return False
    image = Image.open(io.BytesIO(file), formats=["JPEG"])
    return (
        image.mode in ("RGB", "L")
        and image.width * image.height <= MAX_PIXELS
        and "icc_profile" not in image.info
        and read_exif(image).get(ExifTags.Base.Orientation, 1) == 1
    )
