"""Wrote `6e70b04.tar.gz`. Run it in an empty folder, with that commit installed and on the path.

It uses that commit's modules, so today's code cannot run it. The next release gets an archive of
its own; this one never changes.
"""

import shutil
import signal
from contextlib import suppress
from pathlib import Path

from newkind import discover
from newkind.serving.card import ModelCard
from newkind.trainer.cli import app
from newkind.trainer.config import build_config
from newkind.trainer.data.packing import pack
from newkind.trainer.training import train
from tests.processes import signalling
from tests.runs import settings, write_backbone, write_pictures

write_pictures(Path("pictures"), labelled=10, unlabelled=8)
write_backbone(Path("backbone"))
pack("pictures/labelled", "pictures/unlabelled", "shards", shard_images=19)

values = settings("shards", "backbone", "stopped", train__checkpoint_seconds=0)
train(build_config({}, values | {"output": "unbroken"}))
with suppress(SystemExit), signalling(signal.SIGTERM, "checkpoint.json", 7):
    train(build_config({}, values))

for key in ("data.shards", "output", "train.checkpoint_seconds"):
    del values[key]
discover("pictures/labelled", "pictures/unlabelled", "named", settings=values)
Path("names.csv").write_text(f"run,cluster,name\n{ModelCard.load(Path('named')).run_id},2,first\n")
app(["name", "named", "names.csv"], standalone_mode=False)

# Of the unbroken run, only what the stopped one must reach is kept.
Path("unbroken/results/prototypes.npy").rename("unbroken-prototypes.npy")
shutil.rmtree("unbroken")
