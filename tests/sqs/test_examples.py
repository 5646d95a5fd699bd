"""The SQS workers in examples/workers, on `guichet dev` as their README has it."""

import re
import sys
from contextlib import contextmanager

from harness import aws, paths, processes, wait
from sqs.queues import Api, connect

EXAMPLES = paths.ROOT / "examples/workers"


@contextmanager
def running(command, log):
    """It must end well on SIGTERM."""
    process = processes.spawn(command, log)
    try:
        yield lambda pattern: re.findall(pattern, log.read_text(), re.MULTILINE)
        process.terminate()
        assert process.wait(wait.DEADLINE_S) == 0
    finally:
        process.kill()


def test_the_workers_do_their_jobs_and_leave_on_sigterm(tmp_path):
    paths.installed(EXAMPLES / "node/node_modules/sqs-consumer")
    dev = [paths.GUICHET, "dev", "--port=0", "--http-port=0", f"--data-dir={tmp_path / 'data'}"]
    with running([*dev, "-f", paths.ROOT / "examples/quickstart"], tmp_path / "dev.log") as said:
        [address] = wait.until("its address", lambda: said(r"^ready.*\nhttp: http://(\S+)\n"))
        sqs, within = Api([connect(address)]), aws.environment(f"http://{address}")

        billing = sqs.open("billing")
        node = [*within, paths.program("node"), EXAMPLES / "node/worker.mjs"]
        with running(node, tmp_path / "node.log") as said:
            for order in ("tea", " ", "cake"):
                billing.send(order)
            wait.until("a second try", lambda: len(said("^will try again: .*is blank")) > 1)
            wait.until_equal(lambda: sorted(said("^billed (.*)")), ["cake", "tea"])

        celery = [*within, sys.executable, "-Bm", "celery", f"--workdir={EXAMPLES / 'celery'}"]
        with running([*celery, "-A", "tasks", "worker", "-c1"], tmp_path / "celery.log") as said:
            processes.run([*within, sys.executable, EXAMPLES / "celery/tasks.py", "tea", "cake"])
            wait.until_equal(lambda: sorted(said(r"billed (\w+)")), ["cake", "tea"])
            sqs.open("celery").await_counts()
