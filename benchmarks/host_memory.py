"""Peak host memory of a rank that opens a large data set and streams from it (Linux).

    python -m benchmarks.host_memory --images 10000000

The manifest lists the same two real shards over and over, so it needs no disk. The backbone is a
miniature, and there is no bank: this is what the index, the labels and the sampler cost.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from benchmarks.machine import describe
from newkind.datasets.packing import pack
from newkind.trainer.config.loading import build_config
from newkind.trainer.prepare import auto, inputs
from newkind.trainer.runtime.distributed import World
from tests.tiny import settings, write_backbone, write_pictures

STEPS = 10


def write_shards(folder: Path, images: int) -> Path:
    """A quarter of the images are labelled."""
    write_pictures(folder, labelled=500, unlabelled=250)
    manifest = pack(folder / "labelled", folder / "unlabelled", folder / "shards")
    labelled, unlabelled = manifest.shards
    count = images // 4000
    shards = (labelled,) * count + (unlabelled,) * 3 * count
    manifest.model_copy(update={"shards": shards}).save(str(folder / "shards"))
    return folder / "shards"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=10_000_000)
    parser.add_argument("--groups", default="none", help="data.groups")
    options = parser.parse_args()
    images = options.images
    print(f"{describe()}\n\n| {images:,} images, one rank | Peak GB | CPU seconds |\n|---|--:|--:|")
    began = time.process_time()

    def report(stage: str) -> None:
        nonlocal began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"| {stage} | {peak:.2f} | {time.process_time() - began:.1f} |", flush=True)
        began = time.process_time()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shards, backbone = write_shards(folder, images), write_backbone(folder / "backbone")
        more = {"data__cached_views": 0, "train__batch_size": 256, "data__groups": options.groups}
        config = build_config({}, settings(shards, backbone, folder / "run", **more))
        report("libraries, and writing the shards")
        dataset = inputs.open_shards(config.data)
        groups = auto.choose_groups(config, dataset, World())
        data = inputs.open_training_set(config, dataset, groups, 1)
        report("opening")
        feed = auto.choose_feed(config, data, inputs.load_backbone(config.model).prefix, World())
        for _ in feed.batches(range(STEPS)):
            pass
        report(f"{STEPS} streamed batches of 256")


if __name__ == "__main__":
    main()
