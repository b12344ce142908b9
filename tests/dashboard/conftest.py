"""Real Chromium, against a real `redloop serve`."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from support.driving import PATIENCE
from support.servers import program
from support.service import ADMIN_TOKEN, Server

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

_REPORT_ADVICE = """
    const told = new Set();
    new MutationObserver(() => {
        for (const { textContent } of document.querySelectorAll(".notice, .notes, .trouble, .verdict, .fields small"))
            if (!told.has(textContent)) heard(textContent), told.add(textContent);
    }).observe(document, { childList: true, characterData: true, subtree: true });
"""
_FOR_A_TERMINAL = re.compile(r"--(?!data-binary)[a-z]|REDLOOP_|Input should|Value error|`redloop|\(redloop")

expect.set_options(timeout=PATIENCE * 1000)


class Visitor:
    """One person's browser, with all that it has complained of, asked for and advised."""

    def __init__(self, page):
        self.page, self.errors, self.requests, self.advice = page, [], [], set()
        self.dialog, self.main = page.get_by_role("dialog"), page.get_by_role("main")
        page.on("console", lambda message: message.type in ("error", "warning") and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("request", lambda request: self.requests.append(request.url))
        page.expose_function("heard", lambda text: self.advice.add(text))
        page.add_init_script(_REPORT_ADVICE)

    def sign_in(self, token=ADMIN_TOKEN, at="/"):
        self.page.goto(f"./#{at}")
        self.page.get_by_label("Token", exact=True).fill(token)
        self.page.keyboard.press("Enter")
        expect(self.button("Sign out")).to_be_visible()

    def open(self, path, heading):
        self.page.goto(f"./#{path}")
        self.sees(heading)

    def sees(self, heading):
        expect(self.main.get_by_role("heading", name=heading, exact=True)).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def menu(self, name):
        self.main.locator("summary", has_text=name).click()

    def row(self, text):
        return self.main.get_by_role("row").filter(has_text=text)

    def stat(self, name):
        return self.main.locator(".stat", has=self.page.get_by_text(name, exact=True)).locator(".value")

    def fact(self, name):
        return self.page.locator(".facts > div", has=self.page.get_by_text(name, exact=True)).locator("dd")

    def too_wide(self):
        wide = "parts => parts.filter(part => part.scrollWidth > part.clientWidth + 1).map(part => part.className)"
        return self.page.locator("html, .table, .card").evaluate_all(wide)

    def fill(self, fields):
        for label, value in fields.items():
            control = self.dialog.get_by_label(label, exact=True)
            control.evaluate("control => control.closest('details')?.setAttribute('open', '')")
            if control.evaluate("control => control.matches('select')"):
                control.select_option(value)
            else:
                control.fill(value)

    def problem(self, label):
        field = self.dialog.locator(".field", has=self.page.get_by_label(label, exact=True))
        return field.get_by_role("alert")

    def press(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()

    def submit(self, verb):
        self.press(verb)
        expect(self.dialog.locator("form")).to_have_count(0)

    def download(self, name):
        self.menu("Export")
        with self.page.expect_download() as started:
            self.page.get_by_role("link", name=name).click()
        assert started.value.suggested_filename == name
        return started.value.path()

    def waits_for_two_updates(self, api_path):
        for _ in range(2):
            self.page.wait_for_event("requestfinished", lambda request: api_path in request.url)

    def excuse(self, text):
        """Chromium logs every failed request, including those that a test provokes."""
        self.errors[:] = [error for error in self.errors if text not in error]


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # no default surrogates, wherever the test runs
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
        running = Server(tmp_path_factory.mktemp("home"))
    yield running
    running.kill()


@pytest.fixture(scope="module")
def client(server):
    with server.client() as opened:
        yield opened


@pytest.fixture(scope="module")
def address(server):
    return server.url


@pytest.fixture
def visitor(browser, address, client):
    """Every test fails on a console error, a request to any other address, and advice that is for a terminal."""
    with browser.new_context(base_url=f"{address}/", ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE * 1000)
        visiting = Visitor(context.new_page())
        yield visiting
    assert visiting.errors == []
    assert [url for url in visiting.requests if not url.startswith(f"{address}/")] == []
    assert [text for text in visiting.advice if _FOR_A_TERMINAL.search(text)] == []
