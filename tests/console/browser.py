"""Chromium, and what tests do with the console without it."""

import http.client
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import Browser, Page, Request, expect, sync_playwright

from harness import paths, wait

# Without these, it tries to reach its maker's servers.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    program = paths.program("chromium")
    expect.set_options(timeout=wait.DEADLINE_S * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser


@contextmanager
def tab(browser: Browser, origin: str, **options: Any) -> Iterator[Page]:
    """Fails on an error of the script, a breach of the content policy or a foreign request."""
    faults: list[str] = []

    def note_request(request: Request) -> None:
        if not request.url.startswith(f"{origin}/"):
            faults.append(f"a request for {request.url}")

    with browser.new_context(base_url=origin, ignore_https_errors=True, **options) as context:
        context.set_default_timeout(wait.DEADLINE_S * 1000)
        page = context.new_page()
        page.on("request", note_request)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda it: faults.extend([it.text] * ("Security Policy" in it.text)))
        yield page
    assert not faults, faults


def address(path: str, **query: object) -> str:
    return f"{path}?{urlencode(query)}"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str


@dataclass
class Http:
    """Plain requests. Those that post come from the console's script, unless `headers` differ."""

    origin: str
    authority: Path | None = None
    cookie: str | None = None

    def get(self, path: str, headers: Mapping[str, str | None] = {}) -> Answer:
        return self._request("GET", path, None, headers)

    def post(self, path: str, headers: Mapping[str, str | None] = {}, **form: object) -> Answer:
        usual = {
            "Origin": self.origin,
            "X-Guichet-Console": "1",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        return self._request("POST", path, urlencode(form), {**usual, **headers})

    def log_in(self, name: str, password: str) -> "Http":
        answer = self.post("/login", name=name, password=password)
        assert answer.status == 200, answer.text
        return Http(self.origin, self.authority, answer.headers["Set-Cookie"].partition(";")[0])

    def _request(
        self, method: str, path: str, body: str | None, headers: Mapping[str, str | None]
    ) -> Answer:
        host = urlsplit(self.origin).netloc
        connection = http.client.HTTPConnection(host, timeout=wait.DEADLINE_S)
        if self.authority:
            trust = ssl.create_default_context(cafile=self.authority)
            connection = http.client.HTTPSConnection(host, timeout=wait.DEADLINE_S, context=trust)
        given = {"Cookie": self.cookie, **headers}
        with closing(connection):
            connection.request(method, path, body, {k: v for k, v in given.items() if v})
            reply = connection.getresponse()
            return Answer(reply.status, reply.headers, reply.read().decode())
