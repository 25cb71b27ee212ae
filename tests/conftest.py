import os

import pytest

# Test processes share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
# No cloud client may look for credentials at a metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"
os.environ.pop("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", None)
os.environ.pop("AWS_CONTAINER_CREDENTIALS_FULL_URI", None)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEWKIND_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """labelled/ (20 images of 2 classes), unlabelled/ (48 of 4) and truth.csv."""
    from tests.tiny import write_pictures

    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def shards(pictures, tmp_path_factory):
    from newkind.datasets.packing import pack

    out = tmp_path_factory.mktemp("shards")
    pack(pictures / "labelled", pictures / "unlabelled", out, shard_images=19)
    return out


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    from tests.tiny import write_backbone

    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def finished_run(shards, backbone, tmp_path_factory):
    """Shared by many tests: copy it before changing it."""
    from newkind.trainer.config.loading import build_config
    from newkind.trainer.pipeline import train
    from tests.tiny import settings

    run = tmp_path_factory.mktemp("run")
    train(build_config({}, settings(shards, backbone, run)))
    return run


@pytest.fixture(scope="session")
def colour_run(tmp_path_factory):
    """An exported model of four colours. Shared by many tests: copy it before changing it."""
    from tests.serving.models import build_run

    build_run(run := tmp_path_factory.mktemp("colours"))
    return run
