"""Frozen backbones on the labelled images alone, by the trial that `discover` holds.

python -m benchmarks.backbones SHARDS... --backbones facebook/dinov2-small facebook/dinov2-base
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.machine import describe
from newkind.trainer.config.loading import build_config
from newkind.trainer.model.readout import frozen_features
from newkind.trainer.passes import map_tokens
from newkind.trainer.prepare import auto, inputs
from newkind.trainer.prepare.trial import Errors, Trial, some_rows
from newkind.trainer.runtime.distributed import World


def compare(shards: Path, backbones: list[str], pixels: int) -> Iterator[str]:
    """A row for each backbone. The first is the one that the others have to beat."""
    world = World()
    first: Errors | None = None
    for backbone in backbones:
        values = {
            "model.backbone": backbone,
            "model.image_size": pixels,
            "data.framing": "centre",
            "data.cached_views": 0,
            "train.precision": "fp32",
        }
        config = build_config({"data": {"shards": shards}, "output": "unused"}, values)
        dataset = inputs.open_shards(config.data)
        groups = auto.choose_groups(config, dataset, world)
        data = inputs.open_training_set(config, dataset, groups, world.size)
        prefix, tail = inputs.load_backbone(config.model)
        feed = auto.choose_feed(config, data, prefix, world)
        rows = some_rows(data.given, data.group_of(data.rows), seed=0)

        began = time.process_time()
        shape = (len(rows), 1 + len(tail.middle_blocks), tail.width)
        read = partial(frozen_features, tail)
        features = map_tokens(read, feed.centre_views(rows), shape, world).numpy()
        speed = len(rows) / (time.process_time() - began)

        trial = Trial(data.given[rows], data.group_of(rows))
        errors = trial.errors(features)
        first = first or errors
        right = [1 - np.mean(one.wrong) for one in (trial.errors(features[:, :1]), errors)]
        wins = "yes" if trial.clearly_beats(errors, first) else "no"
        yield (
            f"| {shards.name} | `{backbone}` | {len(rows)} | {right[0]:.0%} | {right[1]:.0%} | "
            f"{wins} | {speed:.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="+", type=Path)
    parser.add_argument("--backbones", nargs="+", required=True)
    parser.add_argument("--pixels", type=int, default=112)
    given = parser.parse_args()
    print(describe())
    print("| Set | Backbone | Items | Right | With middle blocks | Beats the first | Images/s |")
    for shards in given.shards:
        for row in compare(shards, given.backbones, given.pixels):
            print(row, flush=True)


if __name__ == "__main__":
    main()
