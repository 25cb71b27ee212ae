"""Every documented key has an effect. Those of `objective` have a test beside the losses."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest

from newkind.core.tables import write_table
from newkind.datasets.packing import pack
from newkind.runs.truth import read_truth
from newkind.trainer import pipeline
from newkind.trainer.config.loading import FIELDS, build_config
from newkind.trainer.data import prefetch
from newkind.trainer.finish import outputs
from newkind.trainer.runtime.metrics import Metrics
from newkind.trainer.trainer import Trainer
from tests.processes import outcome
from tests.tiny import settings, write_siglip

pytestmark = pytest.mark.slow

# A value that differs from the baseline's. A Path is relative to the `files` fixture.
CHANGES = {
    "data.shards": Path("shards"),
    "data.cached_views": 0,
    "data.cache": Path("cache"),
    "data.workers": 1,
    "data.framing": "whole",
    "data.flip": False,
    "data.groups": "folders",
    "data.held_out_share": 0.3,
    "model.backbone": Path("siglip"),
    "model.trial_backbones": [Path("siglip")],
    "model.image_size": 40,
    "model.middle_blocks": [1],
    "model.classes": 3,
    "model.trained_blocks": 2,
    "model.hidden_size": 16,
    "model.projection_size": 8,
    "train.epochs": 2,
    "train.seed": 1,
    "train.batch_size": 16,
    "train.learning_rate": 0.01,
    "train.backbone_learning_rate": 0.001,
    "train.max_gradient_norm": 0.001,
    "train.final_rate_share": 0.5,
    "train.warm_restarts": 1,
    "train.momentum": 0.5,
    "train.weight_decay": 0.1,
    "train.precision": "bf16",
    "train.compile": True,
    "train.from": Path("earlier"),
    "train.checkpoint_seconds": 100,
    "train.keep_checkpoints": 3,
    "train.timeout_seconds": 7,
    "train.metrics_port": 9999,
    "train.metrics_host": "localhost",
    "train.trackers": ["tensorboard"],
    "export.precisions": ["fp16"],
    "export.check_images": 5,
    "evaluation.truth": Path("truth.csv"),
}


@pytest.fixture(scope="module")
def files(pictures, finished_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("keys")
    pack(pictures / "labelled", pictures / "unlabelled", root / "shards", shard_images=7)
    write_siglip(root / "siglip")
    shutil.copytree(finished_run, root / "earlier")

    # The baseline's pile has two images to a folder, so that groups can be found in it.
    truth = []
    for index, (name, label) in enumerate(read_truth(pictures / "truth.csv").items()):
        path = f"{index // 2}/{name}"
        (root / "pile" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(pictures / "unlabelled" / name, root / "pile" / path)
        truth.append((path, label))
    write_table(root / "truth.csv", ("path", "label"), truth)
    pack(pictures / "labelled", root / "pile", root / "pairs")
    return root


@pytest.fixture(scope="module")
def trace(backbone, files, tmp_path_factory):
    """Run with some values changed. Gives what the run wrote, and what it asked of the machine."""

    def traced(changes):
        run, calls = tmp_path_factory.mktemp("traced"), set()
        loader, init = prefetch.DataLoader, pipeline.init_distributed

        def publish(run, config, _backbone, _student, dataset):
            shutil.copytree(files / "earlier/model", run / "model")
            outputs.add_missing_precisions(run, config, dataset)
            shutil.rmtree(run / "model")

        def add_precisions(_run, images, _scores, precisions):
            calls.add(("export", len(images), *precisions))

        def load(*arguments, num_workers, **more):
            calls.add(("workers", num_workers))
            return loader(*arguments, **more)

        def meet(**timeout):
            calls.add(("meet", *timeout.values()))
            return init(**timeout)

        baseline = {
            "data.cache": run / "cache",
            "data.groups": "none",
            "model.backbone": "auto",
            "model.trial_backbones": [backbone],
            "model.middle_blocks": [],
            "train.epochs": 1,
            "train.checkpoint_seconds": 0,
            "train.trackers": [],
            "export.precisions": ["int8"],
        }
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(outputs, "publish", publish)
            patch.setattr(outputs, "add_precisions", add_precisions)
            patch.setattr(outputs, "Run", lambda *_: Mock())
            patch.setattr(prefetch, "DataLoader", load)
            patch.setattr(pipeline, "init_distributed", meet)
            patch.setattr(Trainer, "capture", lambda _: calls.add("compile"))
            patch.setattr(Metrics, "served", lambda _, *address: nullcontext(calls.add(address)))
            values = settings(files / "pairs", backbone, run) | baseline | changes
            pipeline.train(build_config({}, values))
        names = [path.name for path in (*run.iterdir(), *run.glob("checkpoints/*"))]
        return outcome(run), sorted(names), calls

    return traced


@pytest.fixture(scope="module")
def baseline(trace):
    return trace({})


def test_every_documented_key_is_tried():
    """Every test here sets `output`, and `deepspeed` is tested under the launcher."""
    documented = {key for key, field in FIELDS.items() if field.description}
    others = {key for key in documented if key.startswith("objective.")} | {"output", "deepspeed"}
    assert documented - others == set(CHANGES)


def test_with_no_change_nothing_differs(trace, baseline):
    assert trace({}) == baseline


@pytest.mark.parametrize("key", CHANGES)
def test_the_key_has_an_effect(key, trace, baseline, files):
    def placed(value):
        return files / value if isinstance(value, Path) else value

    value = CHANGES[key]
    value = [placed(one) for one in value] if isinstance(value, list) else placed(value)
    assert trace({key: value}) != baseline
