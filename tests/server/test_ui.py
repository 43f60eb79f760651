"""The page, in a real browser."""

import pytest

from tests.support.browser import chromium
from tests.support.http import Routes
from tests.support.policies import shifted
from tests.support.server import TOKENS, eventually

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get("about:blank")
        browser.get(url)

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def shows(self, name, text):
        return eventually(lambda: text in self[name].text)

    def press(self, name, accept=True):
        self[name].click()
        alert = self.browser.switch_to.alert
        (alert.accept if accept else alert.dismiss)()


def test_it_asks_for_the_token_and_says_when_the_server_is_gone(browser, serve):
    server = serve(env=TOKENS)
    page = Page(browser, f"{server.url}/ui/")
    page.shows("sign-in", "Admin token")
    page["token"].send_keys("robot-secret\n")
    page.shows("trouble", "needs the admin token")
    page["token"].send_keys("admin-secret\n")
    page.shows("empty", "No policy yet")
    Routes(server, "default").serving(shifted(1))
    page.shows("live", "Version 1")
    server.kill()
    page.shows("trouble", "does not answer")
    assert "stale" in page["policy"].get_attribute("class")


def test_the_buttons_roll_back_release_and_promote(browser, routes):
    routes.serving(shifted(1), shifted(2))
    page = Page(browser, f"{routes.server.url}/ui#{routes.name}")
    page.shows("live", "Version 2")
    page.press("rollback", accept=False)
    assert routes.version() == 2
    page.press("rollback")
    page.shows("hold", "Held")
    assert routes.version() == 1
    routes.push(shifted(3))
    page.press("release")
    page.shows("live", "Version 3")
    routes.push(shifted(4), canary=0.25)
    page.shows("canary", "Version 4 at 25%")
    page.press("promote")
    page.shows("live", "Version 4")
    assert routes.version() == 4
    assert routes("GET", "/audit").json()["changes"][0]["who"].startswith("the page")


def test_it_shows_traffic_returns_shadow_and_drift_with_names_as_text(browser, routes):
    fields = {"obs_min": [0] * 3, "obs_max": [1] * 3, "obs_names": [MARKUP, "y", "z"]}
    routes.serving(shifted(1, run=MARKUP, **fields))
    routes.push(shifted(1.5, **fields), activate=False)
    routes("PUT", "/shadow", json={"version": 2, "share": 1})
    row = {"obs": [[0, 0, 0]], "next_obs": [[0, 0, 0]], "action": [[0, 0]], "reward": [-12.5]}
    ids = {"chunk_id": 1, "robot": MARKUP, "episode": 1, "version": 1}
    routes("POST", "/experience", json=row | ids | {"terminated": [1], "truncated": [0]})
    browser.get_log("browser")
    page = Page(browser, f"{routes.server.url}/ui#{routes.name}")
    eventually(lambda: routes.act([90, 0, 0]) and page["latency"].text.startswith("p99"))
    assert float(page["rate"].text.replace(",", "")) > 0
    page.shows("difference", "differ by 0.5 on average")
    page.shows("drifting", f"{MARKUP}: 90 to 90, trained on 0 to 1")
    page.shows("versions", f"{MARKUP} 1 -12.5")
    assert browser.find_elements("tag name", "img") == []
    assert len(browser.find_elements("tag name", "canvas")) == 3
    assert browser.get_log("browser") == []
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert all(url.startswith(routes.server.url) for url in fetched)
