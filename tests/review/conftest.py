import os
import shutil
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from tests.review.apps import Script
from tests.review.wild import write_wild
from tests.runs.conftest import _sorted_colours, pile, run  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    """One for a module. For longer, its event loop would be in the way of other tests."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH, so the pages were not tried in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def app(run):  # noqa: F811
    return Script.in_process(run)


@pytest.fixture(scope="session")
def _wild_runs(tmp_path_factory):
    return cache(lambda boxes: write_wild(tmp_path_factory.mktemp("wild"), boxes=boxes))


@pytest.fixture
def wild(_wild_runs, tmp_path):
    """See wild.py."""
    return shutil.copytree(_wild_runs(False), tmp_path / "wild")


@pytest.fixture(params=[False, True], ids=["photos", "bursts of boxes"])
def any_wild(request, _wild_runs, tmp_path):
    return shutil.copytree(_wild_runs(request.param), tmp_path / "wild")
