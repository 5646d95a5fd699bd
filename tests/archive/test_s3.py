"""A real S3 server that refuses, hangs and dies, under a cluster that works and loses brokers."""

from contextlib import closing

import pytest

from harness import paths, processes, wait
from harness.archive import (
    BUCKET,
    KEYS,
    S3,
    archive_status,
    await_point,
    cluster_with,
    lose,
    write_keys,
)
from harness.declared import Declared
from harness.workers import Crew, Job

URL = f"s3://{BUCKET}/main"
SECRET = "AWS_SECRET_ACCESS_KEY"


@pytest.fixture
def s3(tmp_path):
    with closing(S3(tmp_path)) as s3:
        yield s3


def test_every_job_of_the_last_point_is_accounted_for_after_faults_on_both_sides(s3, tmp_path):
    flags = ("--archive", URL, "--archive-keys", s3.keys, "--archive-interval=1s")
    with (
        cluster_with(tmp_path / "first", 3, *flags) as first,
        Crew(tmp_path / "crew", first.bootstrap) as crew,
    ):
        queue = Declared(first, crew, partitions=4)
        queue.workers("go")

        def job(n):
            return Job(f"job{n}", "accept" if n % 10 else "reject", partition=n % 4)

        crew.feed(crew.producer("go", "orders"), job, per_second=100)

        def await_trouble(cause):
            wait.until(cause, lambda: cause in (archive_status(first).get("trouble") or ""))

        def work_goes_on():
            done = len(crew.ledger.accepted)
            crew.until("more jobs", lambda seen: len(seen.accepted) > done + 100)

        await_point(first)
        with s3.hanging():
            work_goes_on()
            (leader := first.brokers[first.status()["metadataLeader"]]).kill()
            work_goes_on()
        await_point(first)
        leader.restart()
        s3.kill()
        await_trouble("Connection refused")
        s3.start()
        write_keys(s3.keys, {SECRET: "wrong"})
        await_trouble("403")
        (s3.keys / SECRET).rename(s3.keys / "AWS_SECRET_KEY")
        await_trouble("the key AWS_SECRET_KEY is none of")
        work_goes_on()
        (s3.keys / "AWS_SECRET_KEY").unlink()
        write_keys(s3.keys, KEYS)

        sent, accepted = set(crew.ledger.sent), set(crew.ledger.accepted)
        await_point(first)
        lose(first)
        attempted = crew.ledger.attempted()

    s3.verify(URL)
    flags = ("--restore-from", URL, "--restore-keys", s3.keys)
    with (
        cluster_with(tmp_path / "second", 2, *flags) as second,
        Crew(tmp_path / "heirs", second.bootstrap) as crew,
    ):
        queue = Declared(second, crew, partitions=4)
        queue.workers("go")
        figures = queue.await_figures(backlog=0, lost=0)

        def ids(topic, partitions):
            records = (it for at in range(partitions) for it in second.client.read(topic, at))
            return [it.value.decode().split()[0] for it in records]

        stored = ids("orders", 4)
        failing = {it for it in stored if it.endswith("0")}
        assert sent <= set(stored) and len(stored) == len(set(stored))
        assert set(ids("billing-dead", 1)) == failing
        assert figures["acknowledged"] == len(stored) - len(failing)
        assert not accepted & crew.ledger.deliveries.keys()
        done = lambda seen: set(stored) - failing <= attempted | seen.attempted()  # noqa: E731
        crew.until("every job to have run", done)


@pytest.mark.parametrize(
    ("scheme", "said"), [("http", "has no point"), ("https", "No CA certificates")]
)
def test_only_https_needs_the_authorities_of_the_system(s3, scheme, said):
    endpoint = s3.keys / "AWS_ENDPOINT_URL"
    endpoint.write_text(endpoint.read_text().replace("http", scheme))
    bare = ("env", "SSL_CERT_FILE=/dev/null", f"SSL_CERT_DIR={s3.data / BUCKET}")
    verify = (paths.GUICHET, "archive", "verify", URL, "--keys", s3.keys)
    assert said in processes.run([*bare, *verify], check=False).stderr
