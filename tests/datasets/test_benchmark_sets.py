import pickle
import shutil
from functools import partial

import numpy as np
import pytest

from newkind.core import tables
from newkind.core.errors import UserError
from newkind.datasets import benchmark_layouts
from newkind.datasets.benchmark_sets import SPLITS, pack_benchmark
from newkind.datasets.dataset import Dataset
from tests.datasets import miniatures

HERBARIUM = sorted(map(str, range(683)))
WNIDS = SPLITS["imagenet100"]["wnids"]
CASES = [  # name, miniature, training images, old classes, a class's label
    ("cifar10", miniatures.cifar10, 50, 5, "class{}".format),
    ("cifar10", partial(miniatures.cifar10, binary=True), 50, 5, "class{}".format),
    ("cifar100", miniatures.cifar100, 200, 80, "class{}".format),
    ("cifar100", partial(miniatures.cifar100, binary=True), 200, 80, "class{}".format),
    ("imagenet100", miniatures.imagenet, 400, 50, WNIDS.__getitem__),
    ("cub", miniatures.cub, 400, 100, lambda target: f"{target + 1:03d}.Bird_{target}"),
    ("scars", miniatures.scars, 392, 98, "Car {} Sedan 2012".format),
    ("aircraft", miniatures.aircraft, 200, 50, "F-{:02d} A/B".format),
    ("herbarium19", miniatures.herbarium19, 683, 341, HERBARIUM.__getitem__),
]


@pytest.mark.parametrize(("name", "write", "images", "old", "label_of"), CASES)
def test_labels_and_truth_match_the_pixels(tmp_path, name, write, images, old, label_of):
    manifest = pack_benchmark(name, write(tmp_path / "download"), tmp_path / "out")
    dataset = Dataset(tmp_path / "out")
    rows = tables.read_table(tmp_path / "out/truth.csv", ["path", "label"])
    truth = {row["path"]: row["label"] for row in rows}
    assert (len(dataset), len(truth)) == (images, manifest.unlabelled)
    assert manifest.labelled == images // SPLITS[name]["classes"] * old // 2
    for row, label in enumerate(dataset.labels):
        target = miniatures.class_of(dataset.read(row))
        if label >= 0:
            assert dataset.classes[label] == label_of(target) and target in SPLITS[name]["old"]
        else:
            assert truth[dataset.path(row)] == label_of(target)


def test_imagenet_has_the_standard_sample_and_its_shards_hold_no_truth(tmp_path):
    manifest = pack_benchmark(
        "imagenet100", miniatures.imagenet(tmp_path) / "train", tmp_path / "o"
    )
    dataset = Dataset(tmp_path / "o")
    of_old = [f"{wnid}/{wnid}_{number}.JPEG" for wnid in WNIDS[:50] for number in range(4)]
    drawn = np.random.RandomState(0).choice(range(200), replace=False, size=(100,))
    assert {dataset.path(row) for row in range(100)} == {of_old[at] for at in drawn}

    pile = sorted(range(100, 400), key=dataset.path)
    assert [dataset.path(row) for row in pile] == [f"{n:06d}.jpeg" for n in range(300)]
    assert {dataset.source(row) for row in pile} == {None}
    targets = [miniatures.class_of(dataset.read(row)) for row in pile]
    assert abs(np.corrcoef(targets, range(300))[0, 1]) < 0.2
    for file in (manifest.shards[1].file, "manifest.json"):
        assert not any(wnid.encode() in (tmp_path / "o" / file).read_bytes() for wnid in WNIDS[50:])


def test_python_2_pickles_as_cifar_has_them(tmp_path):
    """The opcodes that Python 2's NumPy wrote: an array's bytes are a `str`."""
    pixels = bytes(range(256)) * 12
    (tmp_path / "batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00" + pixels + b"tb"
        b"U\x06labels]K\x06au."
    )
    rows, labels = benchmark_layouts._cifar_pickle(tmp_path / "batch", "labels")
    assert (rows.tobytes(), rows.shape, labels) == (pixels, (1, 3072), [6])


def test_a_pickle_runs_nothing(tmp_path):
    class Copies:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "ran"))

    batch = miniatures.cifar10(tmp_path) / "cifar-10-batches-py/data_batch_2"
    batch.write_bytes(pickle.dumps({"data": Copies()}))
    with pytest.raises(UserError, match=r"would run shutil\.copy"):
        pack_benchmark("cifar10", tmp_path, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_incomplete_downloads_are_named(tmp_path):
    def refused(name, message):
        with pytest.raises(UserError, match=message):
            pack_benchmark(name, tmp_path, tmp_path / "out")

    refused("mnist", "Choose from: cifar10")
    refused("cub", "has no CUB_200_2011/images.txt")
    (tmp_path / "train" / WNIDS[0]).mkdir(parents=True)
    refused("imagenet100", "lacks 99")
    (tmp_path / "small-train/0").mkdir(parents=True)
    refused("herbarium19", "split is of 683")
    miniatures.cifar10(tmp_path)
    assert "not the standard ones" in pack_benchmark("cifar10", tmp_path, tmp_path / "o").notes[0]
    (tmp_path / "cifar-10-batches-py/data_batch_5").unlink()
    refused("cifar10", "data_batch_5 is missing")
