"""What somebody on call does in the console, in Chromium."""

import re

from playwright.sync_api import Page, expect

from console.browser import address
from console.queues import declare, fail, job
from harness.batches import Record
from harness.client import GROUP
from harness.cluster import Cluster
from harness.share import ACCEPT, Queue


def act(page: Page, button: str, question: str, outcome: str) -> None:
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name=button, exact=True).click()
    expect(dialog.get_by_role("heading")).to_have_text(question)
    dialog.locator("#act-confirm").click()
    expect(dialog.get_by_role("heading")).to_have_text(outcome)
    dialog.get_by_role("button", name="Close").click()


def test_letters_of_one_kind_are_redriven_and_the_rest_discarded(common: Cluster, page: Page):
    queue = declare(common, "billing")
    kinds = ["mail", "invoice", "invoice"] * 40
    jobs = [job(f'{{"id":9007199254740993{n},"sum":1.10}}', kind=it) for n, it in enumerate(kinds)]
    worker = fail(queue, jobs)

    page.goto("/?q=billing")
    expect(page.locator("tbody th")).to_contain_text("120 dead letters")
    page.get_by_role("link", name="120", exact=True).click()
    expect(page.get_by_role("link", name="Rejected 120")).to_be_visible()
    expect(page.locator("#found")).to_have_text("The first 50 dead letters. There may be more.")
    page.get_by_role("button", name="Count all").click()
    expect(page.locator("#found")).to_have_text("50 of 120 dead letters")

    page.get_by_role("link", name="billing-dead-0 #3", exact=True).click()
    expect(page.locator("#fate")).to_contain_text("A worker rejected it on try 1.")
    assert page.inner_text("#payload") == '{\n  "id": 90071992547409933,\n  "sum": 1.10\n}'
    page.go_back()

    page.get_by_role("link", name="kind=mail").first.click()
    expect(page.locator("#found")).to_have_text("40 dead letters")
    act(page, "Redrive matching", "Redrive 40 dead letters?", "Redrove 40 dead letters")
    expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()
    back = worker.take(40)
    assert sorted(back) == list(range(0, 120, 3))
    assert not worker.ack(*back.all(ACCEPT))

    page.get_by_role("link", name="Clear").click()
    act(page, "Discard all", "Discard 80 dead letters?", "Discarded 80 dead letters")
    expect(page.get_by_role("heading", name="No dead letters")).to_be_visible()
    expect(page.get_by_role("link", name="Dead letters 0")).to_be_visible()


def test_a_paced_act_can_be_stopped_and_takes_only_what_it_counted(common: Cluster, page: Page):
    queue = declare(common, "paced")
    fail(queue, [job("old")] * 30).close()
    page.goto(address("/letters", group="paced"))
    expect(page.get_by_role("link", name="All 30")).to_be_visible()
    dialog, title = page.get_by_role("dialog"), page.locator("#act-title")

    page.get_by_role("button", name="Discard all").click()
    dialog.get_by_label("each second").fill("1")
    page.keyboard.press("Enter")
    expect(title).to_have_text(re.compile(r"Discarded [1-9]\d* of 30"))
    dialog.get_by_role("button", name="Stop").click()
    expect(dialog).to_contain_text("You stopped it.")
    left = 30 - int(title.inner_text().split()[1])
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Discard all").click()
    expect(title).to_have_text(f"Discard {left} dead letters?")
    fail(queue, [job("new")])
    expect(page.locator("a.tile").first).to_have_text(f"All {left + 1}")
    dialog.locator("#act-confirm").click()
    expect(title).to_have_text(f"Discarded {left} dead letters")
    page.keyboard.press("Escape")
    expect(page.locator(".preview")).to_have_text(["new"])


def test_a_job_is_sent_run_early_and_seen_with_its_worker(common: Cluster, page: Page):
    queue = declare(common, "reports")
    page.goto(address("/topic", name="reports"))
    page.get_by_text("Send a job").click()
    page.get_by_label("Payload").fill("first\nreport")
    page.get_by_label("Headers").fill("kind=weekly")
    page.get_by_label("Delay").fill("soon")
    send, said = page.get_by_role("button", name="Send"), page.locator("output")
    send.click()
    expect(said).to_contain_text("The delay must be a duration")
    page.get_by_label("Delay").fill("2h")
    for offset in range(2):
        send.click()
        expect(page.locator("#records")).to_contain_text(f"reports-0 #{offset}")
    sent = common.client.read("reports")[0]
    assert sent.value == b"first\nreport"
    assert list(sent.headers) == [("kind", b"weekly"), ("guichet-delay", b"2h")]

    worker = queue.member()
    assert not worker.fetch().acquired
    page.goto(address("/jobs", group="reports", reason="delayed"))
    page.get_by_label("Select reports-0 #1").check()
    act(page, "Cancel 1 selected", "Cancel 1 job?", "Cancelled 1 job")
    expect(page.locator("#found")).to_have_text("1 job")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#fate")).to_contain_text("Its producer scheduled it. It is due in")
    act(page, "Run now", "Run 1 job now?", "Released 1 job")
    expect(page.locator("#fate")).to_contain_text("It waits for a worker")
    assert worker.take(1) == {0: 1}

    page.goto(address("/queue", group="reports"))
    expect(page.locator("#workers tbody tr")).to_contain_text([f"{worker.id}"])
    expect(page.locator("#workers tbody tr")).to_contain_text(["reports-0 #0"])


def test_a_pause_holds_jobs_back_until_it_is_lifted(common: Cluster, page: Page):
    queue = declare(common, "exports")
    page.goto(address("/queue", group="exports"))
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".callout")).to_contain_text("Paused by")
    queue.write(1)
    worker = queue.member()
    assert not worker.fetch().acquired
    page.get_by_role("button", name="Resume").click()
    assert worker.take(1) == {0: 1}


def test_payloads_and_names_stay_text(common: Cluster, page: Page):
    markup = '"><img src=/x id=planted><script>throw 1</script>'
    name = f"../{markup}&x=\u202e"
    queue = Queue(common.client, name, common.client.create_topic("marked"))
    common.client.configure(GROUP, name, {"share.auto.offset.reset": "earliest"})
    bytes_ = markup.encode()
    records = [
        Record(bytes_, bytes_, [(markup, bytes_), ("guichet-tenant", bytes_)]),
        Record(b'{"<b id=planted>": "</span><b id=planted>"}'),
        Record(b"\xff\x00<b id=planted>"),
    ]
    common.client.produce("marked", records)
    queue.member().take(1)

    def shows(text: str) -> None:
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("#planted").count() == 0

    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type("PLANTED")
    expect(page.locator("tbody tr")).to_have_count(1)
    shows(f"../{markup}&x=\\u{{202e}}")
    page.locator("tbody th a").click()
    shows("Jobs by state")
    page.get_by_role("link", name=re.compile("^Jobs")).click()
    shows("3 jobs")
    for offset, text in enumerate([markup, '"</span><b id=planted>"', "ff 00 3c 62"]):
        page.goto(address("/job", group=name, topic="marked", partition=0, offset=offset))
        shows(text)
    page.goto(address("/topic", name="marked"))
    shows(f"key {markup}")
    page.goto(address("/queue", group=markup))
    shows(f"There is no share group {markup}.")


def test_a_page_says_when_it_is_stale_and_recovers(common: Cluster, page: Page):
    page.goto("/brokers")
    expect(page.locator("#pulse")).to_have_text("Live")
    common.brokers[0].stop()
    try:
        expect(page.get_by_role("alert")).to_contain_text("The broker does not answer.")
        expect(page.locator("#pulse")).to_have_text("Stale")
    finally:
        common.brokers[0].restart()
    expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()
