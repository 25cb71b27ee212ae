"""Shards and images on real servers, on loopback."""

import multiprocessing
import os
import re
import socket
import sys

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.failure import explained
from newkind.datasets import dataset as dataset_module
from newkind.datasets import sources
from newkind.datasets.dataset import Dataset
from newkind.datasets.details import read_columns
from newkind.datasets.indexing import index_shards
from newkind.datasets.manifest import NoShards
from newkind.datasets.packing import pack
from tests.datasets.folders import contents, on_disk, pack_root, picture, snapshot, standard
from tests.http_files import serving

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
SHARD = "labelled-000000.tar"


@pytest.fixture(autouse=True)
def quick_and_contained(monkeypatch):
    monkeypatch.setattr(storage, "RETRY_PAUSES", (0.01, 0.01, 0.01))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    storage._connect.cache_clear()


@pytest.fixture
def root(tmp_path):
    pack_root(standard(tmp_path))
    return tmp_path


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def server(root, request):
    with serving(root, ranges=request.param) as server:
        yield server


def read_in_forks(dataset, expected, processes=3):
    def work():
        assert [dataset.read(row) for row in range(len(dataset))] == expected

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(processes)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * processes


def all_rows(location):
    dataset = Dataset(location)
    return [dataset.read(row) for row in range(len(dataset))]


def test_http_with_a_token_that_stays_as_it_was_signed(root, server):
    dataset = Dataset(f"{server.url}/shards/?token=a%2Fb%3D")
    dataset.check()
    assert dataset.fingerprint == Dataset(root / "shards").fingerprint
    assert contents(dataset.location) == on_disk(root)
    assert all(path.endswith("?token=a%2Fb%3D") for path in server.requests)


@pytest.mark.slow
@forks
def test_forked_processes_read_too(root, server):
    read_in_forks(Dataset(f"{server.url}/shards"), all_rows(root / "shards"))


def test_a_server_without_ranges_sends_each_shard_once(root):
    with serving(root, ranges=False) as server:
        dataset = Dataset(f"{server.url}/shards")
        dataset.read(0)
        (root / "shards" / SHARD).write_bytes(b"")
        assert all(dataset.read(row) for row in range(5))


def test_indexes_that_are_not_kept_are_read_again(root, monkeypatch):
    monkeypatch.setattr(dataset_module, "KEPT_INDEXES", 2)
    assert contents(root / "shards") == on_disk(root)


def test_passing_faults_are_retried_and_a_lasting_one_is_nobodys_mistake(root, server, capsys):
    url = f"{server.url}/shards/{SHARD}?token=secret"
    server.faults += [503, "hang up", 429]
    assert storage.read(url) == (root / "shards" / SHARD).read_bytes()
    for status, faults in {1: [503] * 4, 2: [400]}.items():
        server.faults += faults
        with pytest.raises(SystemExit, match=str(status)), explained():
            storage.read(url)
        assert f"{SHARD}" in (said := capsys.readouterr().err) and str(faults[0]) in said
        assert "secret" not in said


def test_a_file_over_the_limit_is_refused(server):
    with pytest.raises(OSError, match="over the limit"):
        storage.read(f"{server.url}/shards/{SHARD}", 1000)


def test_damage_on_the_server_is_named(root, server):
    dataset, file = Dataset(f"{server.url}/shards"), root / "shards" / SHARD
    for problem, damage in {
        "has been altered": lambda: file.write_bytes(file.read_bytes().replace(b"PNG", b"GNP") * 2),
        "is cut off": lambda: file.write_bytes(bytes(512)),
        "is missing": file.unlink,
    }.items():
        damage()
        for action in (dataset.check, lambda: dataset.read(1)):
            with pytest.raises(UserError, match=f"{SHARD} {problem}"):
                action()
    with pytest.raises(NoShards):
        Dataset(f"{server.url}/nothing")


@pytest.mark.parametrize("listening", [False, True])
def test_a_dead_or_silent_server_is_not_taken_for_missing_shards(monkeypatch, listening):
    monkeypatch.setattr(storage, "TIMEOUT_SECONDS", 0.05)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(storage.Unreachable, match="Cannot reach"):
            Dataset(f"http://127.0.0.1:{port.getsockname()[1]}/shards")


@pytest.mark.parametrize("name", ["{root}/shards/" + SHARD, "file://{root}/shards/" + SHARD])
def test_a_remote_manifest_cannot_name_local_files(root, server, name):
    manifest = root / "shards/manifest.json"
    manifest.write_text(
        manifest.read_text().replace(f'"{SHARD}', '"' + name.format(root=root.as_posix()))
    )
    with pytest.raises(UserError, match="neither beside it"):
        Dataset(f"{server.url}/shards")


def test_a_table_on_http_names_images_beside_it_or_by_url(root, server):
    rows = ["path,label", "cat/0.png,cat", f"{server.url}/labelled/dog/0.png,dog", "gone.png,dog"]
    (root / "labelled/t.csv").write_text("\n".join(rows))
    pack(f"{server.url}/labelled/t.csv", root / "unlabelled", root / "out")
    labelled = {(label, data) for _, label, data in contents(root / "out") if label}
    assert labelled == {("cat", picture(0)), ("dog", picture(6))}
    assert Dataset(root / "out").skipped == [("gone.png", "there is no such file (labelled dog)")]


def test_shards_on_http_can_be_indexed(root, server):
    shards = [f"{server.url}/shards/{{labelled,unlabelled}}-{{000000..000001}}.tar"]
    manifest = index_shards(shards, root / "index")
    assert (manifest.labelled, manifest.unlabelled) == (10, 10)
    assert all_rows(root / "index")[:10] == all_rows(root / "shards")[:10]


def everything_in(folder):
    """The bytes of each file, and the strings that the indexes keep compressed."""
    dataset = Dataset(folder)
    rows = [(dataset.path(row), dataset.source(row)) for row in range(len(dataset))]
    return repr((snapshot(folder), rows, read_columns(dataset)))


def test_signed_urls_and_passwords_reach_no_name_file_or_message(root, server):
    base = server.url.replace("://", "://me:SECRET@")
    urls = [f"{base}/unlabelled/{name}?sig=SECRET{n}" for n, name in enumerate(["0.png", "no.png"])]
    urls += [f"{base}/unlabelled/1.png?page={n}&sig=SECRET" for n in (1, 2)]
    rows = [f"{url},{url}" for url in [*urls, f"{base}/unlabelled/0.png?sig=SECRET9"]]
    (root / "t.csv").write_text("\n".join(["path,thumbnail", *rows]))
    with pytest.raises(UserError, match=r"no\.png") as raised:
        pack(None, f"{base}/t.csv?sig=SECRET", root / "out")
    manifest = pack(None, f"{base}/t.csv?sig=SECRET", root / "out", keep_going=True)
    assert "SECRET" not in str(raised.value) + everything_in(root / "out")
    names = sorted(path for path, _, _ in contents(root / "out"))
    assert len(names) == 3 and names[0] == f"{server.url}/unlabelled/0.png"
    assert all(re.fullmatch(r".*/1~[0-9a-f]{8}\.png", name) for name in names[1:])

    (root / "t.csv").write_text((root / "t.csv").read_text().replace("SECRET", "RENEWED"))
    assert pack(None, root / "t.csv", root / "out", frozen=True) == manifest


def test_the_token_of_indexed_shards_stays_out_of_the_manifest(root, server, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(root / "state"))
    pattern = f"{server.url}/shards/{{labelled,unlabelled}}-000000.tar?sig=SECRET"
    index_shards([pattern], root / "index")
    assert "SECRET" not in everything_in(root / "index")
    assert all_rows(root / "index")[:5] == all_rows(root / "shards")[:5]
    assert all(path.endswith("?sig=SECRET") for path in server.requests)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    nowhere = str(tmp_path_factory.mktemp("aws") / "none")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": nowhere,
            "AWS_SHARED_CREDENTIALS_FILE": nowhere,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        storage._connect.cache_clear()
        filesystem = storage._filesystem("s3://bucket")
        filesystem.mkdir("bucket")
        yield filesystem
    storage._connect.cache_clear()
    server.stop()


@pytest.mark.slow
@forks
def test_pack_from_and_to_an_object_store_and_read_it_in_forks(root, s3):
    (root / "unlabelled/0.png").rename(root / "unlabelled/a [1]*?#%20 猫.png")
    for side in ("labelled", "unlabelled"):
        for file in (root / side).rglob("*.png"):
            s3.pipe_file(f"bucket/in/{file.relative_to(root).as_posix()}", file.read_bytes())
    s3.pipe_file("bucket/in/unlabelled/._0.png", b"litter")
    s3.pipe_file("bucket/in/unlabelled/empty.png", b"")
    s3.pipe_file("bucket/in/unlabelled-old/1.png", picture(60))
    places = ("s3://bucket/in/labelled", "s3://bucket/in/unlabelled/", "s3://bucket/out")
    first = pack(*places)
    assert first.fingerprint == pack(root / "labelled", root / "unlabelled", root / "s").fingerprint

    dataset = Dataset("s3://bucket/out")
    dataset.check()
    assert dataset.skipped == [("empty.png", "the file is empty")]
    with storage.stream(f"s3://bucket/out/{SHARD}", 700) as stream:
        assert stream.read() == (root / "s" / SHARD).read_bytes()[700:]
    read_in_forks(dataset, all_rows(root / "s"), processes=2)

    s3.pipe_file("bucket/in/unlabelled/3.png", picture(61))
    second = pack(*places)
    assert second.shards[0] == first.shards[0]
    assert ("3.png", None, picture(61)) in contents("s3://bucket/out")
    with pytest.raises(UserError, match=r"unlabelled-000000\.tar is missing"):
        dataset.check()
    assert index_shards(["s3://bucket/out"], root / "index").labelled == 12
    assert [s.path for s in sources.find_images("s3://bucket/in/unlabelled/3.png")] == ["3.png"]


@pytest.mark.slow
def test_mistakes_with_an_object_store(root, s3):
    with pytest.raises(NoShards):
        Dataset("s3://bucket/nothing")
    with pytest.raises(UserError, match="s3://no-bucket"):
        sources.find_images("s3://no-bucket/images")
    with pytest.raises(UserError, match="bucket exists"):
        pack(root / "labelled", root / "unlabelled", "s3://no-bucket/out")
    s3.pipe_file("bucket/theirs/skipped.csv", b"name,why\n")
    with pytest.raises(UserError, match="in the way"):
        pack(root / "labelled", root / "unlabelled", "s3://bucket/theirs")
    with pytest.raises(UserError, match="Cannot use s4://"):
        Dataset("s4://bucket/out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value"), [("AWS_PROFILE", "no-such-profile"), ("AWS_ENDPOINT_URL", "not a url")]
)
def test_wrong_settings_are_a_mistake_and_not_a_passing_fault(s3, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UserError, match=value) as raised:
        Dataset("s3://bucket/out")
    assert not isinstance(raised.value, storage.Unreachable)


def test_a_stores_client_gets_the_account_in_the_address(monkeypatch):
    class Azure(MemoryFileSystem):
        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"account": url.partition("@")[2].partition(".")[0]}

        def cat_file(self, path, **_):
            return self.storage_options["account"].encode()

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "abfs", Azure)
    assert fsspec.get_filesystem_class("abfs") is Azure
    for account in ("north", "south"):
        assert storage.read(f"abfs://photos@{account}.invalid/1.jpg") == account.encode()


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://me:p@ss@host:8/a b.jpg?sig=1", "https://host:8/a b.jpg"),
        ("https://token@host/a@2x.png", "https://host/a@2x.png"),
        ("ftp://me:pass@host/a", "ftp://host/a"),
        ("abfs://photos@account.invalid/a?sig=1", "abfs://photos@account.invalid/a"),
        ("s3://bucket/what?.jpg", "s3://bucket/what?.jpg"),
        ("/data/me@host/what?.jpg", "/data/me@host/what?.jpg"),
    ],
)
def test_what_is_shown_has_no_secret(location, shown):
    assert storage.shown(location) == shown
