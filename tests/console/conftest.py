from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page

from console.browser import Http, chromium, tab
from harness.cluster import Cluster


@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def common(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """One broker that asks for no login."""
    with Cluster(tmp_path_factory.mktemp("console"), size=1, http=True) as cluster:
        yield cluster


@pytest.fixture
def http(common: Cluster) -> Http:
    return Http(f"http://{common.brokers[0].http_address}")


@pytest.fixture
def page(browser: Browser, http: Http) -> Iterator[Page]:
    with tab(browser, http.origin) as page:
        yield page
