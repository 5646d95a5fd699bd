"""Bills each order, as a Celery task over the SQS API. ../README.md says how to run it."""

import os
import sys

from celery import Celery
from kombu.asynchronous.aws import connection

# Without an endpoint, boto3 would call Amazon.
os.environ.setdefault("AWS_ENDPOINT_URL_SQS", "http://127.0.0.1:9095")
# boto3 reads this variable, but the client that Celery polls with does not.
if bundle := os.environ.get("AWS_CA_BUNDLE"):
    connection.get_cert_path = lambda _: bundle

app = Celery("tasks", broker="sqs://")
# A task is deleted once it is done, so one whose worker dies runs again after the timeout.
# Keep that above the longest task and the longest countdown, which a worker waits out.
app.conf.task_acks_late = True
app.conf.broker_transport_options = {"visibility_timeout": 600}


@app.task(name="bill", autoretry_for=[OSError], retry_backoff=True, max_retries=5)
def bill(order: str) -> None:
    """Your work goes here. Delivery is at least once, so it must be safe to repeat."""
    print(f"billed {order}")


if __name__ == "__main__":
    for order in sys.argv[1:]:
        bill.apply_async([order], countdown=1)
