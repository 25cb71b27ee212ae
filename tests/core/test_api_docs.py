import re

from fastapi import FastAPI
from fastapi.testclient import TestClient

from newkind.core.api_docs import add_api_docs


def test_the_docs_page_loads_all_its_files_from_the_server_itself():
    app = FastAPI(docs_url=None, redoc_url=None)
    add_api_docs(app)
    app.get("/added-later")(lambda: 1)
    client = TestClient(app)

    page = client.get("/docs").text
    assert "://" not in page
    files = re.findall(r'(?:src|href)="(docs/.*?)"', page)
    assert [client.get(f"/{name}").status_code for name in files] == [200, 200]
    description = client.get("/openapi.json").json()
    assert list(description["paths"]) == ["/added-later"]
    assert description["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
