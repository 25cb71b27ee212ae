import logging
import shutil

import numpy as np
import onnx
import pytest
import torch

from newkind.core.card import ModelCard
from newkind.core.errors import UserError
from newkind.runs.results import Results
from newkind.serving.model import load_model
from newkind.serving.runtime import Session
from newkind.trainer.finish import onnx_model, precisions
from newkind.trainer.finish.fp32_fallback import with_fp32_fallback
from newkind.trainer.finish.int8 import round_weights, to_int8
from newkind.trainer.finish.onnx_model import ExportError, add_precisions, export_model
from tests.serving.colours import pixels
from tests.serving.models import Network, build_run
from tests.serving.servers import rename

pytestmark = pytest.mark.slow


@pytest.fixture
def run(colour_run, tmp_path):
    return shutil.copytree(colour_run, tmp_path / "run")


@pytest.fixture
def traced_already(colour_run, monkeypatch):
    """Skips the slow step: every network exports as the one of seed 0."""
    graph = (colour_run / "model" / "model.onnx").read_bytes()
    monkeypatch.setattr(onnx_model, "to_onnx", lambda *_: graph)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def graph_files(run):
    return {file.name for file in (run / "model").glob("*.onnx")}


@pytest.mark.parametrize(
    ("file", "tolerance"), [("onnx", 1e-5), ("fp16.onnx", 2e-3), ("int8.onnx", 1e-2)]
)
def test_each_graph_computes_what_torch_does(colour_run, file, tolerance):
    graph, images = (colour_run / "model" / f"model.{file}").read_bytes(), pixels(7, seed=5)
    with torch.no_grad():
        expected = Network()(torch.from_numpy(images))
    for ours, theirs in zip(Session(graph).run(images), expected, strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, atol=tolerance)
    assert b"models.py" not in graph and b"site-packages" not in graph


def test_the_lower_precisions_really_are_lower(colour_run):
    for name, kind in (("fp16", onnx.TensorProto.FLOAT16), ("int8", onnx.TensorProto.INT8)):
        weights = onnx.load(colour_run / "model" / f"model.{name}.onnx").graph.initializer
        assert [w.data_type for w in weights if sorted(w.dims) == [32, 64]] == [kind, kind]


def test_exporting_again_gives_the_same_bytes_and_keeps_names(run):
    rename(run, {2: "blue"})
    before = contents(run / "model")
    assert build_run(run).clusters[2].label == "blue"
    assert contents(run / "model") == before


def test_another_runs_names_and_a_damaged_card_are_replaced_but_not_a_newer_card(
    run, traced_already
):
    def export_again() -> ModelCard:
        return export_model(Network(), Results(run), pixels(8), precisions=())

    rename(run, {2: "blue"}).model_copy(update={"run_id": "another"}).save(run)
    assert export_again().clusters[2].label == "new-002"
    (run / "model" / "model.json").write_text("{")
    assert export_again().id == ModelCard.load(run).id
    (run / "model" / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        export_again()


def test_a_graph_that_differs_from_torch_fails_and_writes_nothing(run, traced_already):
    before, network = contents(run / "model"), Network()
    network.patches.bias.data[0] += 0.05
    with pytest.raises(ExportError, match="differ from torch's"):
        export_model(network, Results(run), pixels(8))
    assert contents(run / "model") == before


def test_a_precision_that_disagrees_is_recorded_and_left_out(run, traced_already, monkeypatch):
    def with_prototypes_swapped(fp32, _images):
        model = onnx.load_from_string(fp32)
        [tensor] = [w for w in model.graph.initializer if list(w.dims) == [32, 4]]
        swapped = onnx.numpy_helper.to_array(tensor)[:, [1, 0, 2, 3]]
        tensor.CopyFrom(onnx.numpy_helper.from_array(swapped, tensor.name))
        return model.SerializeToString()

    monkeypatch.setattr(precisions, "to_int8", with_prototypes_swapped)
    monkeypatch.setattr(precisions, "fallback_margin", lambda *_: 0)
    card = export_model(Network(), Results(run), pixels(64))
    assert (card.agreement["int8"].share, card.agreement["fp16"].share) == (0.5, 1)
    assert graph_files(run) == {"model.onnx", "model.fp16.onnx"}
    assert load_model(run).id == card.id


def test_a_near_tie_is_checked_wherever_it_lies_and_clear_answers_are_not():
    exact = np.tile([0.9, 0.1], (400, 1))
    exact[300] = [0.5, 0.49]
    seen = []

    class Rough:
        def run(self, images):
            seen.extend(images)
            return None, exact[images] + [-0.01, 0.01]

    agreement = precisions.measure_agreement("int8", Rough(), np.arange(400), exact)
    assert (agreement.share, agreement.images) == (399 / 400, 400)
    assert seen == [*range(precisions.ERROR_IMAGES), 300]


def test_precisions_added_later_keep_what_was_published_meanwhile(run, traced_already, monkeypatch):
    whole = ModelCard.load(run)
    images = pixels(64, seed=1)
    export_model(Network(), Results(run), images, precisions=())
    assert graph_files(run) == {"model.onnx"}

    to_fp16 = precisions.to_fp16
    monkeypatch.setattr(precisions, "to_fp16", lambda g: rename(run, {2: "blue"}) and to_fp16(g))
    scores = Session((run / "model/model.onnx").read_bytes()).run(images)[1]
    add_precisions(run, images, scores, ["fp16", "int8"])
    card = ModelCard.load(run)
    assert card.graphs == whole.graphs and card.clusters[2].label == "blue"


def test_near_ties_and_no_others_are_run_again_in_fp32(colour_run):
    fp32, images = (colour_run / "model" / "model.onnx").read_bytes(), pixels(16)
    int8 = to_int8(fp32, images)
    rough, exact = (Session(graph).run(images)[1] for graph in (int8, fp32))
    leads = np.diff(np.sort(rough)[:, -2:])
    both = with_fp32_fallback(int8, fp32, margin := float(np.median(leads)))
    assert (np.abs(rough - exact).max(axis=1) > 1e-5).all()
    expected = np.where(leads < margin, exact, rough)
    np.testing.assert_allclose(Session(both).run(images)[1], expected, atol=1e-6)


def test_one_image_is_enough_to_export(run, traced_already):
    assert export_model(Network(), Results(run), pixels(1)).agreement["int8"].images == 1


def test_rounding_beats_the_nearest_level_and_cannot_saturate():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 20)) @ random.normal(size=(20, 131))
    inputs += 0.3 * random.normal(size=inputs.shape)
    weights = random.normal(size=(131, 40))
    levels, steps = round_weights(weights, np.cov(inputs.T))

    def error(rounded):
        return np.linalg.norm(inputs @ (rounded * steps - weights))

    assert np.array_equal(levels, levels.round()) and np.abs(levels).max() <= 127
    assert error(levels) < 0.5 * error((weights / steps).round())
    assert 255 * np.abs(levels[:-1:2] + levels[1::2]).max() <= np.iinfo(np.int16).max


def out_of_memory(*_):
    raise MemoryError


def overflowing(fp32):
    model = onnx.load_from_string(fp32)
    [tensor] = [w for w in model.graph.initializer if list(w.dims) == [32, 4]]
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.full((32, 4), np.nan, "f"), tensor.name))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("step", "broken", "lost", "left"),
    [
        ("to_int8", out_of_memory, "int8", "fp16"),
        ("to_int8", lambda *_: b"no graph", "int8", "fp16"),
        ("to_fp16", overflowing, "fp16", "int8"),
    ],
)
def test_a_lower_precision_that_fails_costs_nothing_else(
    run, traced_already, monkeypatch, caplog, step, broken, lost, left
):
    monkeypatch.setattr(precisions, step, broken)
    monkeypatch.setattr(logging.getLogger("newkind"), "propagate", True)
    card = export_model(Network(), Results(run), pixels(64))
    assert graph_files(run) == {"model.onnx", f"model.{left}.onnx"}
    assert load_model(run).id == card.id
    assert f"The {lost} graph could not be made" in caplog.text
