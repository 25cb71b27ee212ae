"""Frozen backbones on the labelled images alone, by the trial that `discover` holds.

python -m benchmarks.backbones SHARDS... --backbones facebook/dinov2-small facebook/dinov2-base
"""

import argparse
import time
from pathlib import Path

from benchmarks.machine import describe
from newkind.trainer.config.loading import build_config
from newkind.trainer.prepare import auto, inputs, trial
from newkind.trainer.runtime.distributed import World


def measure(shards: Path, backbone: str, pixels: int) -> str:
    values = {"model.backbone": backbone, "model.image_size": pixels, "data.cached_views": 0}
    config = build_config({"data": {"shards": shards}, "output": "unused"}, values)
    dataset, (prefix, tail) = inputs.open_shards(config.data), inputs.load_backbone(config.model)
    data = inputs.open_training_set(
        config, dataset, auto.choose_groups(config, dataset, World()), 1
    )
    rows = trial.some_rows(data.given, data.group_of(data.rows), seed=0)

    began = time.process_time()
    features = trial.features_of(
        rows, auto.choose_feed(config, data, prefix, World()).encoder, tail
    )
    speed = len(rows) / (time.process_time() - began)
    held = trial.Trial(data.given[rows], data.group_of(rows))
    alone, joined = (100 * (1 - held.errors(f)[:, 1].mean()) for f in (features[:, :1], features))
    return (
        f"| {shards.name} | `{backbone}` | {len(rows)} | {alone:.0f} | {joined:.0f} | {speed:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="+", type=Path)
    parser.add_argument("--backbones", nargs="+", required=True)
    parser.add_argument("--pixels", type=int, default=112)
    given = parser.parse_args()
    print(
        describe(), "| Set | Backbone | Images | Right | With middle blocks | Images/s |", sep="\n"
    )
    for shards in given.shards:
        for backbone in given.backbones:
            print(measure(shards, backbone, given.pixels), flush=True)


if __name__ == "__main__":
    main()
