"""Readable API docs for a FastAPI app. FastAPI's own page loads Swagger UI from the internet."""

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'"
)


def add_api_docs(app: FastAPI) -> None:
    """Serve Swagger UI at /docs, from installed files. Make the app with `docs_url=None`.

    The page has an Authorize button for the bearer token.
    """
    describe = app.openapi

    def describe_with_token() -> dict[str, object]:
        description = describe()
        schemes = description.setdefault("components", {}).setdefault("securitySchemes", {})
        schemes.setdefault("token", {"type": "http", "scheme": "bearer"})
        description.setdefault("security", [{"token": []}, {}])  # {}: not every route needs it
        return description

    def page() -> HTMLResponse:
        # Relative addresses also work behind a proxy that adds a prefix.
        response = get_swagger_ui_html(
            openapi_url="openapi.json",
            title=f"{app.title} API",
            swagger_js_url="docs/swagger-ui-bundle.js",
            swagger_css_url="docs/swagger-ui.css",
            swagger_favicon_url="data:,",
        )
        response.headers["Content-Security-Policy"] = POLICY
        return response

    app.openapi = describe_with_token  # type: ignore[method-assign]
    app.get("/docs", include_in_schema=False)(page)
    app.mount("/docs", StaticFiles(packages=[("fastapi_offline", "static")]))
