"""What `bentoml build` makes of the checkout, served by `bentoml serve`."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.serving.servers import (
    BENTOML,
    Client,
    assert_bentomls_client_works,
    eventually,
    listening,
)
from tests.tiny import ROOT, free_port

FILES_IMPORTED = """
import sys, deploy.bento
print(*(m.__file__ for name, m in sys.modules.items() if name.startswith("newkind")), sep="\\n")
"""


@pytest.mark.slow
def test_a_built_bento_answers_from_its_own_code_and_opens_no_control_port(model, tmp_path):
    checkout, port = tmp_path / "checkout", free_port()
    for name in ("newkind", "serving", "trainer", "kernels", "deploy"):
        shutil.copytree(ROOT / name, checkout / name, symlinks=True)
    for name in ("bentofile.yaml", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    shutil.copytree(model, checkout / "model")
    (checkout / "serving/page/index.html").write_text("the bento's page")
    environment = os.environ | {"BENTOML_HOME": str(tmp_path / "home"), "NEWKIND_DEVICE": "cpu"}
    subprocess.run([*BENTOML, "build"], cwd=checkout, env=environment, check=True)
    shutil.rmtree(checkout)
    [source] = (tmp_path / "home/bentos/newkind").glob("*/src")
    # Here an installed newkind could make up for a missing file; in a container nothing would.
    imported = subprocess.check_output(
        [sys.executable, "-c", FILES_IMPORTED], cwd=source, env=environment, text=True
    )
    assert all(file.startswith(str(source)) for file in imported.splitlines())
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
            assert listening(server.pid) == {("127.0.0.1", port)}
        finally:
            server.terminate()
