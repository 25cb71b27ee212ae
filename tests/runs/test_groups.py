import numpy as np
import pytest
from PIL import ExifTags, Image

from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs.groups import find_groups, guess_source
from newkind.runs.training_set import first_round, with_groups

SCENES, FRAMES = 12, 4


def packed(root, path, *, second=None, alike=True):
    """A pile of 12 scenes of 4 frames, each at `path(scene, frame)`; and 2 x 6 labelled bursts."""
    random = np.random.default_rng(0)

    def save(file, scene, exif):
        pixels = np.kron(scene, np.ones((8, 8, 1))) + random.normal(0, 40, (32, 32, 3))
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, exif=exif)

    for scene in range(SCENES):
        shown, labelled = random.uniform(0, 255, (2, 4, 4, 3))
        for frame in range(FRAMES):
            exif = Image.Exif()
            if second:
                stamp = "2025:01:01 10:{:02}:{:02}".format(*divmod(second(scene, frame), 60))
                exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = stamp
            own = shown if alike else random.uniform(0, 255, (4, 4, 3))
            save(root / "pile" / path(scene, frame), own, exif)
            save(root / f"known/{'ab'[scene % 2]}/{scene}/{frame}.jpg", labelled, Image.Exif())
    pack(root / "known", root / "pile", root / "shards")
    return Dataset(root / "shards")


def pile_groups(dataset, source):
    groups, found = find_groups(dataset, source), {}
    for row in np.flatnonzero(dataset.labels < 0).tolist():
        found.setdefault(groups[row], set()).add(dataset.path(row))
    return sorted(map(sorted, found.values()))


def by_scene(path):
    return sorted(sorted(path(s, f) for f in range(FRAMES)) for s in range(SCENES))


def in_folders(scene, frame):
    return f"{scene}/{frame}.jpg"


def flat(scene, frame):
    return f"{scene}-{frame}.jpg"


def test_a_folder_a_burst(tmp_path):
    dataset = packed(tmp_path, in_folders)
    assert guess_source(dataset) == "folders"
    assert pile_groups(dataset, "folders") == by_scene(in_folders)


def test_a_folder_a_month_is_no_burst_unless_the_user_says_so(tmp_path):
    dataset = packed(tmp_path, in_folders, alike=False)
    assert guess_source(dataset) == "copies"
    assert pile_groups(dataset, "folders") == by_scene(in_folders)


def test_a_folder_a_camera_is_no_burst_but_its_times_are(tmp_path):
    def path(scene, frame):
        return f"camera-{scene % 2}/{flat(scene, frame)}"

    dataset = packed(tmp_path, path, second=lambda scene, frame: 100 * (scene // 2) + frame)
    assert guess_source(dataset) == "times"
    assert pile_groups(dataset, "times") == by_scene(path)


def test_copies_of_a_photo(tmp_path):
    packed(tmp_path, flat, alike=False)
    Image.open(tmp_path / "pile/0-0.jpg").save(tmp_path / "pile/copy.png")
    pack(tmp_path / "known", tmp_path / "pile", tmp_path / "shards")
    groups = pile_groups(Dataset(tmp_path / "shards"), "copies")
    assert [group for group in groups if len(group) > 1] == [["0-0.jpg", "copy.png"]]


def test_a_group_column_is_taken_at_its_word(tmp_path):
    dataset = packed(tmp_path, flat, alike=False)
    with pytest.raises(UserError, match="not packed from a table with a `group` column"):
        find_groups(dataset, "column")
    lines = [f"{flat(s, f)},slide {s}" for s in range(SCENES) for f in range(FRAMES)]
    (tmp_path / "pile/pile.csv").write_text("\n".join(["path,group", *lines]))
    pack(tmp_path / "known", tmp_path / "pile/pile.csv", tmp_path / "from-table")
    dataset = Dataset(tmp_path / "from-table")
    assert guess_source(dataset) == "column" and pile_groups(dataset, "column") == by_scene(flat)


def test_whole_groups_are_held_out(tmp_path):
    dataset = packed(tmp_path, in_folders)
    data = with_groups(first_round(dataset, held_out_share=0.2, seed=0), "folders", 0.2, seed=0)
    held = (data.given >= 0) & (data.labels < 0)
    assert np.bincount(data.given[held]).tolist() == [FRAMES, FRAMES]
    assert not set(data.groups[held]) & set(data.groups[~held])
