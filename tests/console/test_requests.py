"""Which requests the console serves, on a port that asks for no login."""

import re
from pathlib import Path

from console.browser import Http, address
from console.queues import declare
from harness import paths, processes, wait
from harness.client import BROKER
from harness.cluster import Cluster


def test_only_the_consoles_own_pages_can_change_something(common: Cluster, http: Http):
    declare(common, "guarded")
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": None},
        {"X-Guichet-Console": None},
        {"Origin": "http://other.example", "Host": "other.example"},
    ):
        assert http.post("/send", headers, topic="guarded").status == 403, headers
    assert http.get(address("/send", topic="guarded")).status == 405
    assert http.get("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}).status == 403
    assert common.client.end_offset("guarded") == 0
    assert http.post("/send", topic="guarded").status == 200
    assert common.client.end_offset("guarded") == 1


def test_a_name_must_be_listed(common: Cluster, http: Http):
    def status(host: str) -> int:
        return http.get("/", {"Host": host}).status

    assert [status(it) for it in ("localhost:1", "[::1]:9095", "jobs.example")] == [200, 200, 403]
    common.client.configure(BROKER, "", {"guichet.console.hosts": "a.example, jobs.example"})
    assert [status(it) for it in ("Jobs.example:443", "x.jobs.example")] == [200, 403]


def test_bad_input_is_explained(common: Cluster, http: Http):
    declare(common, "plain")
    for path, status, words in (
        ("/nowhere", 404, "no such page"),
        ("/jobs", 400, "names no group"),
        ("/jobs?group=plain&since=noon", 200, "noon is no time"),
        ("/job?topic=plain&partition=0&offset=-1", 400, "-1 is no offset"),
        ("/job?topic=plain&partition=0&offset=5", 404, "no such record"),
        ("/topic?name=plain&partition=9", 404, "no partition 9"),
        ("/queue?group=plain&minutes=-9223372036854775808", 200, "5 min ago"),
        ("/?page=18446744073709551615", 200, "Queues"),
    ):
        answer = http.get(path)
        assert (answer.status, words in answer.text) == (status, True), (path, answer.text)
    assert http.post("/act", selection="?", action="cancel").status == 400
    assert http.post("/send", topic="plain", priority=10).status == 400


def test_dev_prints_the_address_of_a_guarded_console(tmp_path: Path):
    log = tmp_path / "dev.log"
    command = [paths.GUICHET, "dev", "--port=0", "--http-port=0", f"--data-dir={tmp_path / 'data'}"]
    with processes.spawn(["env", f"XDG_RUNTIME_DIR={tmp_path}", *command], log) as dev:
        try:
            said = wait.until(
                "its address", lambda: re.search(r"console: (.+)/\n", log.read_text())
            )
            http = Http(said[1])
            answer = http.get("/")
            assert "No queues to show" in answer.text
            policy = answer.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy
            assert http.get("/", {"Host": "other.example"}).status == 403
        finally:
            dev.terminate()
