"""Logins, rights and tenants, on three brokers with TLS."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

import pytest
from playwright.sync_api import Browser, expect

from console.browser import Http, address, tab
from console.queues import declare, fail, job
from harness import wait
from harness.client import ok
from harness.secured import SecuredCluster

PAGES = ["/", "/dead-letters", "/topics", "/consumer-groups", "/brokers"]


@pytest.fixture(scope="module")
def secured(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SecuredCluster]:
    with SecuredCluster(tmp_path_factory.mktemp("users"), http=True) as cluster:
        cluster.admit(shop={})
        for name in ("payroll", "shop.orders"):
            fail(declare(cluster, name), [job(f"secret of {name}")])
        yield cluster


def at(cluster: SecuredCluster, broker: int = 0) -> Http:
    return Http(f"https://{cluster.brokers[broker].http_address}", cluster.authority.certificate)


def session(cluster: SecuredCluster, name: str, **spec: object) -> Http:
    login = cluster.user(name, **spec)
    return at(cluster).log_in(login.user, login.password)


def selection_on(http: Http, path: str) -> str:
    return re.findall('data-selection="(.+?)"', http.get(path).text)[0]


def test_a_shared_link_leads_through_the_login(secured: SecuredCluster, browser: Browser):
    login = secured.user("ann", operate=["payroll"])
    with tab(browser, at(secured).origin) as page:
        page.goto(address("/job", group="payroll", topic="payroll-dead", partition=0, offset=0))
        page.get_by_label("User name").fill("ann")
        page.get_by_label("Password").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("the password is wrong")
        page.get_by_label("Password").fill(login.password)
        page.keyboard.press("Enter")
        expect(page.locator("#payload")).to_have_text("secret of payroll")

        [cookie] = page.context.cookies()
        assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")
        copies = [
            replace(at(secured, id), cookie=f"{cookie['name']}={cookie['value']}") for id in (0, 1)
        ]
        assert [it.get("/").status for it in copies] == [200, 200]
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        assert copies[0].get("/").status == 401

    for path in PAGES:
        answer = at(secured).get(path)
        assert answer.status == 401 and "payroll" not in answer.text
    assert at(secured).post("/pause", group="payroll", paused="true").status == 401


def test_rights_are_read_at_each_request(secured: SecuredCluster):
    http = session(secured, "bob", operate=["payroll"])
    letters = address("/letters", group="payroll")
    selection = selection_on(http, letters)
    assert "secret of payroll" in http.post("/search", selection=selection, limit=1).text
    assert http.post("/pause", group="payroll", paused="true").status == 200
    audit = secured.brokers[0].log.read_text().splitlines()
    [line] = [json.loads(it) for it in audit if '"pause"' in it]
    assert (line["user"], line["via"]) == ("bob", "console")

    secured.user("bob", observe=["payroll"])
    assert "Paused by bob" in http.get("/").text
    assert "Payloads are not shown to you" in http.get(letters).text
    refused = [
        http.post("/search", selection=selection, limit=1),
        http.post("/act", selection=selection, action="discard"),
        http.post("/pause", group="payroll", paused="false"),
        http.post("/send", topic="payroll"),
        http.get(address("/job", topic="payroll", partition=0, offset=0)),
        http.get("/brokers"),
    ]
    assert [it.status for it in refused] == [403] * len(refused)
    assert "secret" not in http.get(address("/topic", name="payroll")).text

    (secured.passwords / "bob").unlink()
    secured.user("bob", observe=["payroll"])
    assert http.get("/").status == 401


def test_a_tenant_sees_only_its_own(secured: SecuredCluster):
    offsets = [{"Name": "payroll", "Partitions": [{"PartitionIndex": 0, "CommittedOffset": 0}]}]
    readers = [f"payroll-reader-{n}" for n in range(6)]
    for group in readers:
        request = {"GroupId": group, "GenerationIdOrMemberEpoch": -1, "Topics": offsets}
        to = secured.coordinator(group).address
        ok(secured.client.call("OffsetCommit", 8, to=to, **request)["Topics"][0]["Partitions"][0])
    admin = at(secured).log_in("admin", secured.admin.password)

    def lags() -> list[str]:
        return re.findall(r'data-label="Lag"><span[^>]*>(.+?)<', admin.get("/consumer-groups").text)

    wait.until_equal(lags, ["1"] * len(readers))
    assert admin.get("/brokers").text.count(" free of ") == 3

    tenant = session(secured, "ops", tenant="shop", operate=["shop.*"])
    for path in PAGES:
        assert "payroll" not in tenant.get(path).text, path
    assert all("shop.orders" in tenant.get(path).text for path in PAGES[:3])
    for name in ("payroll", "missing"):
        paths = [address("/queue", group=name), address("/topic", name=name)]
        assert [tenant.get(path).status for path in paths] == [403, 404]
    others = selection_on(admin, address("/letters", group="payroll"))
    assert tenant.post("/search", selection=others).status == 403
