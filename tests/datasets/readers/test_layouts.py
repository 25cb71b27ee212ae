import io
import json
import shutil
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from tests.datasets.folders import contents, on_disk, picture, standard
from tests.datasets.readers.listing import labels, listed, write

UPLOADS = ["/data/upload/1/3fa85f00-01.png", "/data/local-files/?d=old%20disk/images/02.png"]


def task(image, *annotations):
    result = [{"type": "choices", "value": {"choices": [name]}} for name in annotations]
    cancelled = {"was_cancelled": True, "result": [{"value": {"choices": ["wrong"]}}]}
    return {"data": {"image": image}, "annotations": [cancelled, {"result": result}]}


TABLES = {
    "metadata.csv": "file_name,label\nimages/01.png,cat\nimages/02.png,dog\n",
    "metadata.jsonl": '{"file_name": "images/01.png", "label": "cat"}\n\n'
    '{"label": "dog", "file_name": "images/02.png"}\n',
    "ids.csv": "id,breed\n01,cat\n02,dog\n",
    "ids without zeros.csv": "Labels;\nImage ID;Species;site\n1;cat;x\n2;dog;y\n",
    "another machine.csv": "path,label\nD:\\x\\images\\01.PNG,cat\nD:\\x\\images\\02.png,dog\n",
    "studio.csv": "annotation_id,choice,id,image\n1,cat,9,{}\n2,dog,8,{}\n".format(*UPLOADS),
    "studio.json": [task(UPLOADS[0], "cat"), task(UPLOADS[1], "dog")],
    "studio-min.json": [
        {"image": UPLOADS[0], "id": 7, "choice": "cat"},
        {"image": UPLOADS[1], "id": 8, "choice": {"choices": ["dog"]}},
    ],
    "annotations.xml": '<annotations><image name="01.png"><tag label="cat"/></image>'
    '<image name="02.png"><tag label="dog"/></image></annotations>',
    "images/_classes.csv": "filename, cat, dog, Unlabeled\n01.png, 1, 0, 0\n02.png, 0, 1, 0\n",
    "ecotaxa_export.tsv": "object_id\timg_file_name\tobject_annotation_status\t"
    "object_annotation_category\n[t]\t[t]\t[t]\t[t]\na\timages/01.png\tvalidated\tcat\n"
    "b\timages/02.png\tvalidated\tdog\nc\timages/03.png\tpredicted\temu\n",
    "traps.json": {
        "images": [{"id": n, "file_name": f"images/0{n}.png"} for n in (1, 2, 3)],
        "annotations": [{"image_id": n, "category_id": n} for n in (1, 2)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    },
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("given_as", ["file", "folder", "zip"])
def test_every_export_gives_the_same_labels(tmp_path, name, given_as):
    files = {f"set/images/0{n}.png": n for n in (1, 2, 3)}
    write(tmp_path, files | {f"set/{name}": TABLES[name], "pile/01.png": 4, "pile/02.png": 5})
    shutil.make_archive(str(tmp_path / "set"), "zip", tmp_path, "set")
    inputs = listed(tmp_path, {"file": f"set/{name}", "folder": "set", "zip": "set.zip"}[given_as])
    found = {item.url[-13:]: item.label for item in inputs.items if item.label}
    assert found == {"images/01.png": "cat", "images/02.png": "dog"}
    assert len(inputs.items) == 5 and not inputs.lost


def test_a_competitions_labels_never_go_to_its_test_images(tmp_path):
    files = {f"set/{split}/1.png": n for n, split in enumerate(["train", "test"])}
    write(tmp_path, files | {"set/sample_submission.csv": "id,label\n1,wrong\n"})
    for table in ("id,label\n1,cat\n", "id,label\n1.png,cat\n"):
        write(tmp_path, {"set/train.csv": table})
        for labelled in ("set", "set/train.csv"):
            items = listed(tmp_path, labelled, "set/test").items
            assert [(i.url[-8:], i.label) for i in items] == [
                ("in/1.png", "cat"),
                ("st/1.png", None),
            ]


def test_a_name_is_never_given_to_a_doubtful_file(tmp_path):
    files = {"a/1.png": 1, "b/1.png": 2, "a/2.png": 3, "a/3.png": 4}
    write(tmp_path, files | {"ids.csv": "id,label\n1,x\n2,y\n9,z\n"})
    assert sorted(image.reason for image in listed(tmp_path, "ids.csv").lost) == [
        "it may be a/1.png or b/1.png; give --images",
        "there is no such file",
    ]
    assert labels(tmp_path, "ids.csv", images=str(tmp_path / "b")) == {"1.png": "x"}
    write(tmp_path, {"far.csv": "path,label\n/x/a/1.png,a\n/x/b/1.png,b\n/x/b/3.png,b\n"})
    assert labels(tmp_path, "far.csv") == {"a/1.png": "a", "b/1.png": "b"}


def test_flags_name_the_columns_and_the_code_page(tmp_path):
    write(tmp_path, {"1.png": 1, "t.csv": "фото;вид;пол;серия\n1.png;лиса;ж;7\n".encode("cp1251")})
    reading = {"encoding": "cp1251"}
    for key, title in [("path_column", "фото"), ("label_column", "вид")]:
        with pytest.raises(UserError, match=key.replace("_", "-")):
            listed(tmp_path, "t.csv", **reading)
        reading[key] = title
    [item, _] = listed(tmp_path, "t.csv", group_column="серия", **reading).items
    assert (item.label, item.group) == ("лиса", "7")


def test_several_labels_are_lost_with_a_reason(tmp_path):
    table = "filename,cat,dog\n1.png,1,1\n2.png,0,1\n3.png,0,0\n"
    write(tmp_path, {"1.png": 1, "2.png": 2, "3.png": 3, "t.csv": table})
    inputs = listed(tmp_path, "t.csv")
    assert [image.reason for image in inputs.lost] == ["it has several labels: cat, dog"]
    assert [skip.path for skip in inputs.left_out] == ["3.png"]
    with pytest.raises(UserError, match="1 of 3 images"):
        pack(tmp_path / "t.csv", tmp_path / "pile", tmp_path / "out")


def test_one_export_can_be_both_sides(tmp_path):
    name = "ecotaxa_export.tsv"
    write(tmp_path, {f"images/0{n}.png": n for n in (1, 2, 3)} | {name: TABLES[name]})
    assert list(labels(tmp_path, name, name).values()) == ["cat", "dog", None]
    assert not listed(tmp_path, name, name).left_out


def test_class_folders_win_over_files_that_say_no_more(tmp_path):
    files = {f"set/{name}.png": n for n, name in enumerate(["cat/1", "cat/2", "dog/3"])}
    rows = "file_name,label\ncat/1.png,0\ncat/2.png,{}\ndog/3.png,1\n"
    for second, expected in [(0, ["cat", "cat", "dog"]), (1, ["0", "1", "1"])]:
        write(tmp_path, files | {"set/metadata.csv": rows.format(second), "set/cat/1.txt": "a cat"})
        assert list(labels(tmp_path, "set").values()) == expected
        assert list(labels(tmp_path, None, "set").values()) == [None] * 3
    assert set(labels(tmp_path, "set", annotations=False).values()) == {"cat", "dog"}
    write(tmp_path, {"set/metadata.csv": rows.format(1).replace("label", "description")})
    assert set(labels(tmp_path, "set").values()) == {"cat", "dog"}


def test_ecotaxas_predictions_are_not_labels_though_they_lie_in_folders_by_taxon(tmp_path):
    rows = ["img_file_name\tobject_annotation_category\tobject_annotation_status"]
    rows += ["cat/1.png\tcat\tvalidated", "dog/2.png\tdog\tpredicted"]
    write(tmp_path, {"s/cat/1.png": 1, "s/dog/2.png": 2, "s/ecotaxa_export.tsv": "\n".join(rows)})
    assert labels(tmp_path, "s", "s") == {"cat/1.png": "cat", "dog/2.png": None}


def test_split_tables_keep_equal_names_apart(tmp_path):
    for n, split in enumerate(["train", "test"]):
        table = "file_name,label\n1.png,cat\n"
        write(tmp_path, {f"set/{split}/1.png": n, f"set/{split}/metadata.csv": table})
    assert labels(tmp_path, "set") == {"train/1.png": "cat", "test/1.png": "cat"}


@pytest.mark.parametrize(("kind", "suffix"), [("zip", "zip"), ("gztar", "tar.gz"), ("tar", "tar")])
def test_archives_pack_like_their_folders(tmp_path, kind, suffix):
    root = standard(tmp_path)
    sides = [shutil.make_archive(str(root / s), kind, root, s) for s in ("labelled", "unlabelled")]
    first = pack(*sides, root / "out")
    assert contents(root / "out") == on_disk(root) and Dataset(root / "out").source(0) is None
    assert pack(*sides, root / "out", frozen=True) == first
    file = root / f"labelled.{suffix}"
    file.write_bytes(file.read_bytes()[:2048])
    with pytest.raises(UserError, match="cut off"):
        pack(*sides, root / "other")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_nothing_leaves_an_archive_or_is_overwritten_in_silence(tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ["猫\\1.png", "猫/1.png", "../out.png", "__MACOSX/猫/._1.png"]:
            archive.writestr(name, picture(1))
    write(tmp_path, {"a.zip": file.getvalue()})
    assert labels(tmp_path, "a.zip") == {"猫/1.png": "猫"}
    assert [image.path for image in listed(tmp_path, "a.zip").lost] == ["猫/1.png", "../out.png"]


KEYS = "images annotations id image_id file file_name bbox detections conf data result value x"
junk = st.recursive(
    st.sampled_from([None, 1, -2.5, 1e400, "", "1.png", "\0", "1"]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from(["traps.json", "studio.json", "studio-min.json"]), st.integers(0, 40), junk)
def test_json_with_any_part_replaced_is_read_or_refused(tmp_path_factory, name, at, value):
    root, content, slots = (
        tmp_path_factory.getbasetemp() / "junk",
        json.loads(json.dumps(TABLES[name])),
        [],
    )
    pending = [content]
    for node in pending:
        keys = list(node) if isinstance(node, dict) else range(len(node))
        slots += [(node, key) for key in keys]
        pending += [node[key] for key in keys if isinstance(node[key], dict | list)]
    node, key = slots[at % len(slots)]
    node[key] = value
    write(root, {"t.json": content, "images/01.png": 1})
    try:
        assert all(isinstance(item.path, str) for item in listed(root, "t.json").items)
    except UserError as error:
        assert "t.json" in str(error) or "label" in str(error)
