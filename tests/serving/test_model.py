import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from newkind.core.card import Agreement, ModelCard
from newkind.core.errors import UserError
from newkind.core.model_folder import read_graph, write_model
from newkind.serving import model as loading
from newkind.serving.model import load_model
from newkind.serving.runtime import gpu_count
from newkind.serving.settings import Settings
from newkind.serving.worker import worker_count
from tests.serving.colours import pixels
from tests.serving.servers import rename

without_gpu = pytest.mark.skipif(gpu_count() > 0, reason="this machine has a GPU")


def edit_card(model: Path, change) -> None:
    content = json.loads((model / "model.json").read_text())
    change(content)
    (model / "model.json").write_text(json.dumps(content))


def test_a_run_and_its_model_folder_are_the_same_model(colour_run):
    assert load_model(colour_run).id == load_model(colour_run / "model").id


def test_the_id_follows_weights_and_names(model, other_colour_run):
    first = ModelCard.load(model).id
    assert len({first, rename(model, {2: "blue"}).id, ModelCard.load(other_colour_run).id}) == 3
    assert rename(model, {2: "new-002"}).id == first


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_answer_does_not_depend_on_batch_mates(colour_run, precision):
    session = load_model(colour_run, device="cpu", precision=precision, threads=2).session
    images = pixels(5)
    images[1], images[2] = 0, 255
    for together, alone in zip(session.run(images), session.run(images[4:]), strict=True):
        np.testing.assert_allclose(together[4:], alone, atol=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: (m / "model.json").unlink(), "is not a model"),
        (lambda m: (m / "model.json").write_text('{"run_id'), "model.json is damaged"),
        (lambda m: (m / "model.json").write_text("[]"), "model.json is damaged"),
        (lambda m: (m / "model.json").write_text('{"format_version": 99}'), "Upgrade newkind"),
        (lambda m: (m / "model.onnx").unlink(), "model.onnx is missing"),
        (lambda m: (m / "model.onnx").write_bytes(b"cut"), "does not match its checksum"),
        (lambda m: edit_card(m, lambda c: c["clusters"].pop()), "number of clusters"),
        (
            lambda m: edit_card(m, lambda c: c["preprocessing"].update(size=20)),
            "does not work on the CPU",
        ),
        (lambda m: edit_card(m, lambda c: c["graphs"]["fp32"]["probe"].reverse()), "stored at"),
    ],
)
def test_a_damaged_folder_is_refused(model, damage, message):
    damage(model)
    with pytest.raises(UserError, match=message):
        load_model(model, device="cpu")


def test_a_refused_precision_says_why(model):
    card = ModelCard.load(model)
    del card.graphs["int8"]
    card.agreement["int8"] = Agreement(share=0.97, images=500)
    card.save(model)
    with pytest.raises(UserError, match=r"only 97\.0% of 500 images"):
        load_model(model, precision="int8")


@without_gpu
def test_cuda_is_never_quietly_the_cpu(colour_run, monkeypatch, caplog):
    with pytest.raises(UserError, match="no NVIDIA GPU"):
        load_model(colour_run, device="cuda")
    monkeypatch.setattr(loading, "gpu_count", lambda: 1)  # a GPU that ONNX Runtime cannot use
    with pytest.raises(UserError, match="could not start CUDA"):
        load_model(colour_run, device="cuda")
    assert load_model(colour_run).session.provider == "CPUExecutionProvider"
    assert "Running on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("version", "providers", "message"),
    [("1.24.4", ["CUDAExecutionProvider"], r"1\.25\.1 can"), ("1.32.0", [], "CPU build on ARM")],
)
def test_a_build_that_cannot_use_the_gpu_is_named(
    colour_run, monkeypatch, version, providers, message
):
    monkeypatch.setattr(loading, "gpu_count", lambda: 1)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr("onnxruntime.__version__", version)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: providers)
    with pytest.raises(UserError, match=message):
        load_model(colour_run, device="cuda")


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("cudaErrorNoKernelImageForDevice:no kernel image is available", "no code for this GPU"),
        ("CUBLAS failure 8: the function requires an absent feature", "CUBLAS failure 8"),
    ],
)
def test_auto_leaves_a_gpu_on_which_the_model_fails(
    colour_run, monkeypatch, caplog, failure, reason
):
    broken = Mock(**{"run_with_iobinding.side_effect": RuntimeError(failure)})
    monkeypatch.setattr(loading, "gpu_count", lambda: 1)
    monkeypatch.setattr("newkind.serving.runtime._on_cuda", lambda *_: broken)
    model = load_model(colour_run)
    assert (model.session.device, model.precision) == ("cpu", "fp32")
    assert "Running on the CPU" in caplog.text and reason in caplog.text
    with pytest.raises(UserError, match=reason) as refusal:
        load_model(colour_run, device="cuda")
    assert "export" not in str(refusal.value)


def test_there_is_a_worker_for_each_gpu(monkeypatch):
    monkeypatch.setattr("newkind.serving.worker.gpu_count", lambda: 4)
    given = ({}, {"device": "cpu"}, {"precision": "int8"}, {"workers": 2})
    assert [worker_count(Settings(**settings)) for settings in given] == [4, 1, 1, 2]


@pytest.mark.parametrize(
    ("name", "value"), [("MAX_BYTES", "lots"), ("TOKEN", ""), ("MAX_QUEUE", "2"), ("DEVICE", "tpu")]
)
def test_a_bad_setting_names_its_variable(monkeypatch, name, value):
    monkeypatch.setenv(f"NEWKIND_{name}", value)
    with pytest.raises(UserError, match=f"NEWKIND_{name}"):
        Settings.read()


def test_a_crash_at_any_step_of_a_rewrite_leaves_a_whole_model(
    model, other_colour_run, tmp_path, monkeypatch
):
    old, new = ModelCard.load(model), ModelCard.load(other_colour_run)
    graphs = {name: read_graph(other_colour_run / "model", new, name) for name in ("fp32", "int8")}
    del new.graphs["fp16"]
    moments, replace = [], Path.replace

    def replace_and_look(source, target):
        replace(source, target)
        moments.append(shutil.copytree(model, tmp_path / f"moment-{len(moments)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_look)
        write_model(model, new, graphs)

    for precision in graphs:
        ids = [load_model(moment, device="cpu", precision=precision).id for moment in moments]
        assert ids == [old.id] * 5 + [new.id]
    assert {file.name for file in model.iterdir()} == {
        "model.json",
        "model.onnx",
        "model.int8.onnx",
        new.calibration.novelty.arrays.file_name,
    }
