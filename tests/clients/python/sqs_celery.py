"""A Celery worker, whose main process also sends the tasks. ../README.md describes it."""

import os
import signal
import sys
import threading
from typing import Any

from celery import Celery, signals
from kombu.asynchronous.aws import connection
from sqs_boto3 import report

# As in examples/workers/celery.
if bundle := os.environ.get("AWS_CA_BUNDLE"):
    connection.get_cert_path = lambda _: bundle

app = Celery("jobs", broker="sqs://")
app.conf.update(
    task_default_queue=sys.argv[2],
    task_acks_late=True,
    broker_transport_options={"visibility_timeout": 5},
)


@app.task(bind=True, name="run")
def run(task: Any, job: str, action: str) -> None:
    report("got", job, task.request.retries + 1)
    if action == "retry" and not task.request.retries:
        raise task.retry(countdown=1)
    report("done", job)


def send() -> None:
    report("ready")
    for line in sys.stdin:
        job, action = line.split()
        try:
            run.apply_async((job, action), countdown=1 if action == "delay" else None)
            report("sent", job)
        except Exception as error:
            report("unsent", job, repr(error))
    os.kill(os.getpid(), signal.SIGTERM)


def start_sending(**_: object) -> None:
    threading.Thread(target=send, daemon=True).start()


signals.worker_ready.connect(start_sending)
app.worker_main(["--quiet", "worker", "--concurrency=2"])
