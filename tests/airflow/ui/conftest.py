import os
import shutil

import pytest

from tests.airflow.ui.browsing import Visitor
from tests.airflow.ui.site import Site

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def running_site(airflow, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), airflow.controller).running(airflow) as site:
        yield site


@pytest.fixture
def bare_site(running_site):
    """A `Site` with no connection."""
    yield running_site
    running_site.disconnect_all()


@pytest.fixture
def site(bare_site, controller):
    """A `Site` whose default connection reaches `controller`."""
    bare_site.connect("warmfleet_default", controller.url, controller.token)
    return bare_site


# Not for the session: Playwright keeps an event loop running, which other tests' `asyncio.run` would trip over.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("There is no Chromium on the PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address of an Airflow as a user. The test fails on a script error or a request to another host."""
    visitors = []

    def open_address(airflow, path, user="admin", **options):
        visitors.append(Visitor(browser, airflow, user, **options))
        return visitors[-1].open(path)

    yield open_address
    for visitor in visitors:
        visitor.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []
