"""Wrote `418ae07.tar.xz`, and `interface.json`'s commands and keys. Run it in an empty folder.

It uses that commit's modules, which must be on the path, so today's code cannot run it. The next
release gets an archive of its own; this one never changes.
"""

import json
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import newkind
from newkind.cli.main import app
from newkind.trainer.config.loading import build_config
from tests.processes import signalling
from tests.released import surface
from tests.review.apps import Script
from tests.serving.servers import by_command
from tests.tiny import settings, write_backbone, write_pictures


def command(*words):
    app(list(words), standalone_mode=False)


def discover(pictures, out, classes, previous=None, **more):
    values = settings("", "backbone", "", **more)
    for key in ("data.shards", "output", "model.classes"):
        del values[key]
    folders = (f"{pictures}/labelled", f"{pictures}/unlabelled")
    newkind.discover(*folders, out, classes=classes, previous=previous, settings=values)


def pile(seed, place, colours):
    """The pile's images of the colour in that place."""
    return [f"{seed}-{n:03d}.png" for n in range(place, 8 * colours, colours)]


write_pictures(Path("pictures"), labelled=10, unlabelled=8)
write_pictures(Path("later"), new=["white"], labelled=10, unlabelled=8, seed=1)
write_backbone(Path("backbone"))

# `first` is reviewed and published with a head.
discover("pictures", "first", 4)
command("promote", "first", "live")
review, blue, yellow = Script.in_process(Path("first")), pile(0, 2, 4), pile(0, 3, 4)
[blue_cluster], [yellow_cluster] = review.labels(blue), review.labels(yellow)
review.decide(blue[:3], blue_cluster)
review.post("different", label=blue_cluster, other=yellow_cluster)
review.post("rename", label=blue_cluster, name="sky")
review.post("rename", label=yellow_cluster, name="sun")
review.decide(pile(0, 0, 4)[:1], "junk")
review.post("undo")
review.decide(yellow[:2], "sun")
review.post("publish")
command("promote", "first", "live")
command("rollback", "live")
command("promote", "first", "live")
command("embeddings", "first", "--out", "embeddings.npz")
command("dataset", "first", "--format", "parquet", "--out", "first.parquet")

# `second` is the round after it, with decisions that are not published and one that is undone.
discover("later", "second", 5, "first")
review, white = Script.in_process(Path("second")), pile(1, 2, 3)
review.post("rename", label=review.labels(white).pop(), name="snow")
review.decide(white[:2], "snow")
review.decide(white[2:3], "red")
review.post("undo")
Path("second-now.csv").write_bytes(review.csv())

# `stopped` is that round again, stopped in the middle of training.
with suppress(SystemExit, KeyboardInterrupt), signalling(signal.SIGTERM, "checkpoint.json", 7):
    discover("later", "stopped", 5, "first", train__checkpoint_seconds=0)

options = ("--workers", "1", "--capture", "capture")
with by_command(Path("live").resolve(), Path("log"), *options, NEWKIND_CAPTURE_SHARE="1") as served:
    for name in white[:3]:
        served.client.predict(Path("later/unlabelled", name).read_bytes())
    time.sleep(3)
    Path("metrics.txt").write_text(served.client.get("/metrics").text)
Path("log").unlink()
shutil.rmtree("first/tensorboard", ignore_errors=True)

config = build_config({"data": {"shards": "shards"}, "output": "run"})
names = {"commands": surface.commands(app), "python": surface.python_api()}
Path("names.json").write_text(json.dumps(names | {"config_keys": list(config.flat())}))
