"""What the adapter assumes about BentoML's private parts. If an upgrade fails here, look there.

test_server.py and test_bento.py see the same three patches at work in real servers.
"""

import inspect
from types import SimpleNamespace

import pytest
import uvicorn
from bentoml._internal.utils import circus
from circus.sockets import CircusSocket
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from uvicorn.config import HTTP_PROTOCOLS

from newkind.serving import bentoml_adapter as adapter

pytestmark = pytest.mark.slow


def test_serve_http_takes_the_arguments_that_we_pass(monkeypatch):
    signature = inspect.signature(adapter.serve_http)
    calls = []
    monkeypatch.setattr(
        adapter, "serve_http", lambda *a, **k: calls.append(signature.bind(*a, **k))
    )
    service = SimpleNamespace(inner=PlainTextResponse, inject_config=lambda: None)
    adapter.run_server(service, "127.0.0.1", 0, folder=".", drain_seconds=5)
    assert calls[0].arguments["bento_identifier"] == "starlette.responses:PlainTextResponse"


def test_bentoml_makes_our_supervisor_once_a_deployment_hook_has_run(monkeypatch):
    source = inspect.getsource(adapter.serve_http)
    assert source.index("server_on_deployment(svc)") < source.index("create_standalone_arbiter(")

    monkeypatch.setattr(circus, "Arbiter", circus.Arbiter)  # restores it after the test
    monkeypatch.setattr("signal.signal", lambda *_: None)  # a supervisor takes the signals over
    adapter.secure_the_supervisor()
    with CircusSocket(name=adapter.API_SERVER_NAME) as listener:
        supervisor = circus.create_standalone_arbiter([], sockets=[listener], plugins=[{}])
    assert isinstance(supervisor, adapter.Supervisor)
    assert supervisor.endpoint.startswith("inproc:")
    assert supervisor.pubsub_endpoint.startswith("inproc:")
    assert supervisor.stats_endpoint is None and supervisor.multicast_endpoint is None
    assert supervisor._exclusive_running_command is None


def test_no_request_but_for_the_schema_reaches_bentomls_routes(monkeypatch, tmp_path):
    import bentoml

    @bentoml.service(metrics={"enabled": False})
    class Service:
        @bentoml.api
        def predict(self) -> str:
            return "theirs"

    adapter.route_requests_to(PlainTextResponse("ours"), Service)
    client = TestClient(Service.to_asgi())
    assert [client.post(path).text for path in ("/predict", "/livez", "/")] == ["ours"] * 3
    assert [route["name"] for route in client.get("/schema.json").json()["routes"]] == ["predict"]


def test_bentomls_uvicorn_takes_our_protocol(monkeypatch):
    from _bentoml_impl.worker import service as worker

    assert "http=" not in inspect.getsource(worker)  # so it is "auto"
    monkeypatch.setitem(HTTP_PROTOCOLS, "auto", HTTP_PROTOCOLS["auto"])
    adapter.close_idle_connections(1)
    config = uvicorn.Config(PlainTextResponse(), log_config=None, ws="none")
    config.load()
    assert config.http_protocol_class.__name__ == "ImpatientProtocol"
