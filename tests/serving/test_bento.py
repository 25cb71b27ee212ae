"""What `bentoml build` makes of the checkout, served by `bentoml serve`."""

import os
import shutil
import subprocess
from contextlib import suppress

import httpx

from tests.serving.servers import BENTOML, Client, assert_bentomls_client_works, eventually
from tests.tiny import ROOT, free_port


def test_a_built_bento_answers_from_its_own_code(model, tmp_path):
    checkout, port = tmp_path / "checkout", free_port()
    for name in ("newkind", "serving", "deploy"):
        shutil.copytree(ROOT / name, checkout / name)
    for name in ("bentofile.yaml", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    shutil.copytree(model, checkout / "model")
    (checkout / "serving/page.html").write_text("the bento's page")
    environment = os.environ | {"BENTOML_HOME": str(tmp_path / "home"), "NEWKIND_DEVICE": "cpu"}
    subprocess.run([*BENTOML, "build"], cwd=checkout, env=environment, check=True)
    shutil.rmtree(checkout)
    [packages] = (tmp_path / "home/bentos/newkind").glob("*/env/python/requirements.txt")
    assert "onnxruntime" in packages.read_text() and "torch" not in packages.read_text()

    command = [*BENTOML, "serve", "newkind:latest", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server, Client(port) as client:

        def page():
            assert server.poll() is None
            with suppress(httpx.TransportError):
                return client.get("/").text

        try:
            assert eventually(page) == "the bento's page"
            assert_bentomls_client_works(client, tmp_path)
        finally:
            server.terminate()
