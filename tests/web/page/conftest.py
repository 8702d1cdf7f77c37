import pytest

from tests.browser import Tab, chromium


@pytest.fixture(scope="module")
def browser():
    """Chromium. It must not last for the session: Playwright keeps an event loop running."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser, server):
    """Tabs close before the server does, and must have logged no error."""
    tabs = []

    def new_tab(**options):
        tabs.append(Tab(browser, **options))
        return tabs[-1]

    yield new_tab
    for tab in tabs:
        tab.context.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
