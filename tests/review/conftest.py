import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.review.apps import Script
from tests.runs.conftest import _sorted_colours, pile, run  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH, so the pages were not tried in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def app(run):  # noqa: F811
    return Script.in_process(run)
