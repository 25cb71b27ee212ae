"""A quick look with a backbone that the trial chose, and the round that trains after it."""

import contextlib
import io
import json
import shutil

import numpy as np
import pytest
import torch

import newkind
from newkind.core.card import ModelCard
from newkind.datasets.dataset import Dataset
from newkind.runs.evaluate import evaluate
from newkind.runs.image_text import read_image_text
from newkind.runs.results import Results
from newkind.runs.run import Run
from newkind.trainer import pipeline
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.finish import precisions
from newkind.trainer.model.pretrained import load_vit
from tests.tiny import write_blind, write_siglip

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    root = tmp_path_factory.mktemp("private")
    return [str(write_blind(root / "blind")), str(write_siglip(root / "siglip"))]


def discover(pictures, run, settings, **more):
    """What it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        folders = (pictures / "labelled", pictures / "unlabelled", run)
        newkind.discover(*folders, classes=4, settings=settings, **more)
    return printed.getvalue()


def look_settings(backbones):
    return {"model.trial_backbones": backbones, "model.image_size": 32, "data.framing": "centre"}


@pytest.fixture(scope="module")
def look(pictures, backbones, tmp_path_factory):
    """The run, what it printed, and how many real images went through a backbone."""
    root = tmp_path_factory.mktemp("look")
    encode, passes = Encoder.encode, []

    def counting(encoder, images):
        passes.extend(image for image in images if image.any())
        return encode(encoder, images)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Encoder, "encode", counting)
        patch.setenv("NEWKIND_CACHE", str(root / "cache"))
        printed = discover(pictures, root / "run", look_settings(backbones), quick=True)
    return root / "run", printed, len(passes)


def assert_served_as_assigned(run, pictures):
    served = {p.path.split("/")[-1]: p for p in newkind.predict(run, pictures / "unlabelled")}
    for assigned in Run(run).assignments(this_round=True):
        assert served[assigned.path].label == assigned.label
        assert served[assigned.path].confidence == pytest.approx(assigned.confidence, abs=2e-3)


def test_a_quick_look_is_a_whole_run_from_one_pass(look, pictures):
    run, printed, passes = look
    assert passes == 68 + 20  # and the labelled items through the backbone that lost
    assert not (run / "checkpoints").exists() and (run / "report.html").is_file()
    assert evaluate(run, pictures / "truth.csv").pinned.all == 1
    assert_served_as_assigned(run, pictures)
    assert "New classes: 2, with 24 of the pile's 48 items." in printed
    assert printed.endswith(f"Next: newkind review {run}\n")


def test_the_run_keeps_the_backbones_own_image_text_embeddings(look, backbones):
    results = Results(look[0])
    [(rows, embeddings)] = read_image_text(results)
    dataset, preprocessing = Dataset(results.shards), results.summary.preprocessing
    pixels = np.stack([preprocessing.prepare(dataset.read(row)) for row in rows.tolist()])
    with torch.no_grad():
        expected = load_vit(backbones[1], 32)(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
    assert len(rows) == 68
    np.testing.assert_allclose(embeddings, torch.nn.functional.normalize(expected), atol=2e-3)


def test_nothing_that_is_shared_says_where_the_backbone_is(look, backbones):
    run, printed, _ = look
    names = ["config.json", "model/model.json", "results/summary.json", "report.html"]
    for text in [printed, *((run / name).read_text("utf-8") for name in names)]:
        assert backbones[1].removesuffix("siglip") not in text
    assert ModelCard.load(run).backbone == "siglip"


def test_it_exports_again_after_a_move_with_int8_too(look, tmp_path):
    run = shutil.copytree(look[0], tmp_path / "moved")
    pipeline.export(run, {"export.precisions": ["int8"]})
    before, after = ModelCard.load(look[0]), ModelCard.load(run)
    assert after.graphs["fp32"] == before.graphs["fp32"] and "int8" in after.graphs


def test_training_needs_a_folder_of_its_own(look, pictures, backbones):
    with pytest.raises(newkind.UserError, match="holds a quick look"):
        discover(pictures, look[0], look_settings(backbones))
    with pytest.raises(newkind.UserError, match="--from and --out are both"):
        discover(pictures, look[0], {}, previous=look[0])


def test_the_next_round_trains_that_backbone_and_has_its_results_before_int8(
    look, pictures, tmp_path, monkeypatch
):
    def stopped(*_):
        raise KeyboardInterrupt

    run, settings = tmp_path / "run", {"train.epochs": 2, "model.hidden_size": 32}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(precisions, "to_fp16", stopped)
        discover(pictures, run, settings, previous=look[0])
    model = json.loads((run / "config.json").read_text())["model"]
    assert (model["backbone"], model["trained_blocks"]) == ("siglip", 0)
    assert evaluate(run, pictures / "truth.csv").pinned.all == 1
    assert_served_as_assigned(run, pictures)

    assert "epoch" not in discover(pictures, run, settings, previous=look[0])
    card = ModelCard.load(run)
    assert list(card.graphs) == ["fp32", "fp16", "int8"]
    assert card.id in (run / "report.html").read_text("utf-8")
