"""TLS, users and outside access, with stock clients."""

import base64
import json
import subprocess
import sys

import pytest

from harness import processes
from harness.kubernetes import (
    OPEN,
    broker_cluster,
    broker_user,
    share_group,
    topic,
    until,
    until_equal,
)
from harness.traffic import under_load
from harness.workers import CLIENTS, Crew, Job, jobs
from monitoring.prometheus import check_operator

MAIN = "brokercluster/main"
SECURED = {"tls": {}, "authentication": {"type": "ScramSha512"}}
WORKER = {"consume": [{"group": "billing", "topics": ["orders"]}]}

SHOWN = """
import ssl, sys
for address in sys.argv[1:]:
    host, port = address.split(":")
    print(ssl.get_server_certificate((host, int(port)), timeout=10), end="")
"""
LISTED = """
import json, sys
from confluent_kafka import KafkaError, KafkaException, Producer
errors = []
client = Producer({**json.loads(sys.argv[1]), "error_cb": errors.append})
while not any(error.code() == KafkaError._AUTHENTICATION for error in errors):
    try:
        sys.exit(print(" ".join(sorted(client.list_topics(timeout=1).topics))))
    except KafkaException:
        client.poll(0)
print("refused")
"""
TRANSACTS = """
import json, sys
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
settings = json.loads(sys.argv[1])
admin = AdminClient(settings)
admin.create_topics([NewTopic("shop-own", 1)])["shop-own"].result()
producer = Producer({**settings, "transactional.id": "shop-1"})
producer.init_transactions(60)
producer.begin_transaction()
producer.produce("shop-own", "sold")
producer.commit_transaction(60)
admin.delete_topics(["shop-own"])["shop-own"].result()
print("committed")
"""


def until_shown(space, chain):
    """Until every broker shows clients the first certificate of the chain."""
    end = "-----END CERTIFICATE-----\n"
    addresses = [f"{pod}-broker.{space.name}.svc:9093" for pod in space.brokers()]
    leaf = chain.partition(end)[0] + end
    until_equal(lambda: space.kubernetes.python("-c", SHOWN, *addresses), leaf * len(addresses))


def listed(space, login):
    """The topics that a login sees, or `refused`."""
    return run_as(space, login, LISTED)


def run_as(space, login, script):
    settings = {
        "bootstrap.servers": space.bootstrap(),
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": login["ca"],
        "sasl.mechanism": login["mechanism"],
        "sasl.username": login["user"],
        "sasl.password": login["password"],
    }
    return space.kubernetes.python("-c", script, json.dumps(settings)).strip()


# Cloud clients get only endpoints on loopback, so this uses just the signer of one.
USES_SQS = """
import json, ssl, sys, urllib.request
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

secret = json.load(sys.stdin)
endpoint, trust = secret[sys.argv[1]], ssl.create_default_context(cadata=secret["ca.crt"])
keys = Credentials(secret["AWS_ACCESS_KEY_ID"], secret["AWS_SECRET_ACCESS_KEY"])

def call(action, **fields):
    body = json.dumps(fields).encode()
    signed = AWSRequest("POST", endpoint, {"X-Amz-Target": f"AmazonSQS.{action}"}, body)
    SigV4Auth(keys, "sqs", "us-east-1").add_auth(signed)
    request = urllib.request.Request(endpoint, body, dict(signed.headers))
    return json.load(urllib.request.urlopen(request, context=trust))

url = call("CreateQueue", QueueName="shop-mail")["QueueUrl"]
call("SendMessage", QueueUrl=url, MessageBody="hello")
message = call("ReceiveMessage", QueueUrl=url, WaitTimeSeconds=20)["Messages"][0]
call("DeleteMessage", QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
call("DeleteQueue", QueueUrl=url)
print(message["Body"])
"""


def use_sqs(space, user, endpoint_key):
    command = [*space.kubernetes.prefix, "env", "-i", sys.executable, "-c", USES_SQS, endpoint_key]
    return processes.run(command, stdin=json.dumps(space.secret(user))).stdout.strip()


OPENS_CONSOLE = """
import re, ssl, subprocess, sys, urllib.parse, urllib.request

*kubectl, name, password = sys.argv[1:]
forward = [*kubectl, "port-forward", "service/main", ":9095"]
with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as tunnel:
    try:
        origin = "https://localhost:" + re.search(r":(\\d+) ->", tunnel.stdout.readline())[1]
        # As for a person who goes past the browser's warning.
        trusting = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
        direct, cookies = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        browser = urllib.request.build_opener(direct, trusting, cookies)
        form = urllib.parse.urlencode({"name": name, "password": password}).encode()
        headers = {"Origin": origin, "X-Guichet-Console": "1"}
        browser.open(urllib.request.Request(f"{origin}/login", form, headers))
        print(browser.open(origin).read().decode())
    finally:
        tunnel.terminate()
"""


def console_page(space, user):
    secret, kubeconfig = space.secret(user), space.kubernetes.kubeconfig
    kubectl = ["kubectl", f"--kubeconfig={kubeconfig}", f"--namespace={space.name}"]
    return space.kubernetes.python(
        "-c", OPENS_CONSOLE, *kubectl, secret["username"], secret["password"]
    )


def set_password(space, user, password):
    patch = json.dumps({"stringData": {"password": password}})
    space.kubectl("patch", f"secret/{user}", "--type=merge", "-p", patch)


SECRET_KEYS = ("password", "token", "AWS_SECRET_ACCESS_KEY")


def assert_nothing_leaks(space, *more):
    secrets = [*more]
    for name in space.names("secrets"):
        data = space.secret(name)
        secrets += [data[key] for key in SECRET_KEYS if key in data]
        secrets += [data[key].splitlines()[2] for key in data if key.endswith(".key")]
    logs = ("logs", "--tail=-1", "-lapp.kubernetes.io/name")
    said = space.kubectl(*logs) + space.kubernetes.system.kubectl(*logs)
    said += space.kubectl("get", "guichet,events,pods,statefulsets", "-ojson")
    assert "Created the Secret" in said
    for secret in secrets:
        assert secret not in said and base64.b64encode(secret.encode()).decode() not in said


def test_stock_clients_work_from_outside_through_a_new_certificate_and_authority(space, tmp_path):
    space.kubectl("create", "secret", "generic", "database", "--from-literal=password=not-yours")
    foreign = space.get("secret/database")
    space.apply(
        broker_cluster(security=SECURED, external={"type": "NodePort"}),
        broker_cluster("open", replicas=1),
        topic("orders", partitions=6),
        topic("orders-late"),
        topic("private"),
        share_group("billing", "orders"),
        broker_user("shop", produce=["orders*"], create=["shop-*"], transactionalIds=["shop-*"]),
        broker_user("billing", observe=["billing"], **WORKER),
        broker_user("database", admin=True),
        broker_user("pointless", cluster="open"),
    )
    space.until_ready("brokeruser/shop", "brokeruser/billing", "sharegroup/billing")
    space.until_reason("brokeruser/database", "Ready", "NameTaken")
    space.until_reason("brokeruser/pointless", "Ready", "AuthenticationOff")
    space.kubectl("delete", "brokercluster/open")
    space.until_calm()
    pods = space.brokers()
    assert [port["port"] for port in space.get("service/main")["spec"]["ports"]] == [9093, 9095]
    assert space.get("networkpolicy/main-peers")["spec"]["ingress"][0]["ports"][0]["port"] == 9091
    outside = space.status(MAIN)["externalBootstrapServers"]
    port = space.get("service/main-0-external")["spec"]["ports"][0]["nodePort"]
    assert outside.split(",")[0].endswith(f":{port}")
    http = space.get("service/main-0-external")["spec"]["ports"][1]["nodePort"]
    assert space.status(MAIN)["externalHttpEndpoint"] == f"https://{outside.split(':')[0]}:{http}"
    until_equal(lambda: space.secret("shop")["external.bootstrap.servers"], outside)
    shop, billing = space.login("shop", tmp_path), space.login("billing", tmp_path)
    assert run_as(space, shop, TRANSACTS) == "committed"
    until_equal(lambda: "external.sqs.endpoint" in space.secret("shop"), True)
    for key in ("AWS_ENDPOINT_URL_SQS", "external.sqs.endpoint"):
        assert use_sqs(space, "shop", key) == "hello"
    assert "/queue?group=billing" in console_page(space, "billing")

    prefix, first_ca = space.kubernetes.prefix, space.secret("shop")["ca.crt"]
    with Crew(tmp_path / "outside", outside, prefix=prefix) as crew:
        producers = {}
        for client in CLIENTS:
            crew.workers(client, "billing", "orders", settings=billing)
            producers[client] = crew.producer(client, "orders", settings=shop)

        def work(name):
            sent = {client: jobs(30, f"{client}-{name}-", partitions=6) for client in CLIENTS}
            for client, batch in sent.items():
                producers[client].send(batch)
            return [job for batch in sent.values() for job in batch]

        crew.until_accepted(work("first"))
        for field in ("certificateLifetime", "caLifetime"):
            before = space.secret("main-broker-tls")["tls.crt"]
            stop = crew.feed(
                crew.producer("python", "orders", settings=shop),
                lambda n, field=field: Job(f"{field}{n}", partition=n % 6),
                per_second=30,
            )
            space.edit(MAIN, security={"tls": {field: "100d"}})
            work(f"during-{field}")
            until("a renewal", lambda old=before: space.secret("main-broker-tls")["tls.crt"] != old)
            until_shown(space, space.secret("main-broker-tls")["tls.crt"])
            crew.until_accepted(work(f"after-{field}"))
            stop()
        ledger = crew.until("every job", lambda seen: len(seen.accepted) == len(seen.given))
        assert (ledger.unsent, ledger.broken_promises()) == ({}, [])
        assert len(ledger.per_worker()) == len(CLIENTS)

    # New connections, from inside, by clients that know only the first authority.
    with Crew(
        tmp_path / "inside", space.secret("shop")["bootstrap.servers"], prefix=prefix
    ) as crew:
        for client in CLIENTS:
            crew.produce(client, "orders-late", jobs(3, client), settings=shop)
    trusted = space.secret("shop")["ca.crt"]
    assert trusted != first_ca and trusted.endswith(first_ca)
    assert space.brokers() == pods and len(space.brokers_view()["brokers"]) == 3

    assert listed(space, shop) == "orders orders-late"
    set_password(space, "shop", 'a "new" pass\\word')
    space.kubectl("delete", "brokeruser/billing")
    until_equal(lambda: (listed(space, shop), listed(space, billing)), ("refused", "refused"))
    assert listed(space, space.login("shop", tmp_path)) == "orders orders-late"
    assert space.get("secret/database") == foreign
    until("the deleted user's Secret to go", lambda: "billing" not in space.names("secrets"))
    assert_nothing_leaks(space, shop["password"], billing["password"])

    metrics = space.kubernetes.operator_metrics()
    assert 'guichet_operator_stalled_resources{kind="BrokerUser"} 1\n' in metrics
    assert (
        f'{{cluster_namespace="{space.name}",guichet_cluster="main",certificate="ca"}}' in metrics
    )
    check_operator(tmp_path, space.kubernetes.operator_metrics)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_security_is_turned_on_under_load_and_nothing_is_lost(kubernetes, quickstart, tmp_path):
    kubernetes.require_lab()
    space = quickstart
    space.apply(broker_user("app", produce=["orders"], **WORKER))
    plain = Crew(tmp_path / "plain", space.bootstrap(), prefix=kubernetes.prefix)
    with plain, under_load(space, plain):
        space.edit(MAIN, security={**SECURED, "allowPlaintext": True})
        space.until_reason("brokeruser/app", "Ready", "Usable", timeout=240)
        space.until_reason(MAIN, "Reconciling", "AsExpected")
        space.until_reason(MAIN, "Degraded", "PlaintextOpen")

    login = space.login("app", tmp_path)
    secured = Crew(tmp_path / "secured", space.bootstrap(), prefix=kubernetes.prefix, login=login)
    with secured, under_load(space, secured, accepted_before=len(plain.ledger.sent)):
        space.edit(MAIN, security={"allowPlaintext": False}, external={"type": "NodePort"})
        space.until_calm()
    for pod in space.brokers():
        listening = space.kubectl("exec", pod, "--", "netstat", "-ltn")
        assert ":9093 " in listening and ":9092 " not in listening
    # The killed workers' sessions run out, and each is a change of the status.
    until_equal(lambda: space.status("sharegroup/billing")["members"], 0)
    kubernetes.until_operator_is_quiet()


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_an_edit_straight_to_tls_and_back_keeps_the_cluster_whole(quickstart, crew):
    space = quickstart
    crew.produce("python", "orders", jobs(50))
    encrypted = {"allowPlaintext": False, "authentication": {"type": "None"}}
    for security, port in [(encrypted, 9093), ({**OPEN, "authentication": None}, 9092)]:
        space.edit(MAIN, security=security)
        space.until_calm(timeout=400)
        assert space.bootstrap() == f"main.{space.name}.svc.cluster.local:{port}"
        until_equal(lambda: space.status("sharegroup/billing")["backlog"], 50)
    assert "caCertificate" not in space.status(MAIN)


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_a_provided_certificate_is_checked_shown_and_renewed(space, tmp_path):
    def openssl(*words):
        command = ["openssl", "req", "-x509", "-newkey=rsa:2048", "-nodes", "-days=9", *words]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def provide(*hosts):
        names = ",".join(f"DNS:{host}.{space.name}.svc" for host in hosts)
        openssl(
            *("-subj=/CN=main", "-CA=ca.crt", "-CAkey=ca.key", "-out=tls.crt", "-keyout=tls.key"),
            *("-addext=basicConstraints=CA:FALSE", f"-addext=subjectAltName={names}"),
        )
        data = {key: (tmp_path / key).read_text() for key in ("ca.crt", "tls.crt", "tls.key")}
        secret = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls"}
        space.apply({**secret, "metadata": {"name": "main-tls"}, "stringData": data})
        return data

    openssl("-subj=/CN=ours", "-out=ca.crt", "-keyout=ca.key")
    space.apply(
        broker_cluster(replicas=1, security={**SECURED, "tls": {"secretName": "main-tls"}}),
        topic("orders"),
        broker_user("shop", produce=["orders"]),
    )
    assert "does not exist" in space.until_reason(MAIN, "Ready", "CertificateInvalid")
    provide("main")
    until("the name", lambda: "name main-0-broker" in space.conditions(MAIN)["Ready"]["message"])
    assert space.names("pods") == []

    for hosts in (["main", "main-0-broker"], ["*"]):
        data = provide(*hosts)
        space.until_ready("brokeruser/shop", "topic/orders")
        until_shown(space, data["tls.crt"])
        assert space.secret("shop")["ca.crt"] == data["ca.crt"]
        shop = space.login("shop", tmp_path)
        with Crew(tmp_path / hosts[-1], space.bootstrap(), prefix=space.kubernetes.prefix) as crew:
            for client in CLIENTS:
                crew.produce(client, "orders", jobs(3, client), settings=shop)
    assert space.secret("main-tls") == data
    assert_nothing_leaks(space)


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_lost_secrets_come_back_and_a_user_without_a_resource_goes(kubernetes, space, tmp_path):
    space.kubectl("create", "secret", "generic", "brought", "--from-literal=password=my-own-one")
    space.kubectl("annotate", "secret/brought", "guichet.dev/user=brought")
    space.apply(
        broker_cluster(replicas=1, security=SECURED),
        topic("orders"),
        *(broker_user(name, produce=["orders"]) for name in ("shop", "brought")),
    )
    space.until_ready("brokeruser/shop", "brokeruser/brought", "topic/orders")
    shop, brought = space.login("shop", tmp_path), space.login("brought", tmp_path)
    assert (brought["password"], listed(space, brought)) == ("my-own-one", "orders")

    issued = space.secret("main-broker-tls")
    space.kubectl("delete", "secret/main-broker-tls", "secret/shop")
    until("both Secrets", lambda: {"main-broker-tls", "shop"} <= {*space.names("secrets")})
    assert space.secret("main-broker-tls") == issued
    until_equal(lambda: listed(space, shop), "refused")

    set_password(space, "shop", "from echo\n")
    space.until_reason("brokeruser/shop", "Ready", "PasswordInvalid")
    space.kubectl("patch", "secret/main-broker-tls", "--type=merge", "-p", '{"data":null}')
    until(
        "a new authority",
        lambda: space.secret("brought")["ca.crt"] != issued["ca.crt"],
        timeout=180,
    )
    brought = space.login("brought", tmp_path)
    assert listed(space, brought) == "orders" and space.events("AuthorityReplaced")

    with kubernetes.without_operator():
        patch = '{"metadata":{"finalizers":null}}'
        space.kubectl("patch", "brokeruser/brought", "--type=merge", "-p", patch)
        space.kubectl("delete", "brokeruser/brought")
    until_equal(lambda: listed(space, brought), "refused")
    assert space.secret("brought")["password"] == "my-own-one"


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_a_load_balancers_address_is_advertised_once_it_has_one(space):
    """The test stands in for the cloud, so this checks what brokers are told and no traffic."""
    space.kubernetes.require_lab()
    space.apply(broker_cluster(replicas=1, security=SECURED, external={"type": "LoadBalancer"}))
    space.until_ready(MAIN)
    space.until_reason(MAIN, "Reconciling", "AddressPending")
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}}})
    space.kubectl("patch", "service/main-0-external", "--subresource=status", "-p", status)
    until_equal(lambda: space.status(MAIN)["externalBootstrapServers"], "lb.example:9094")
    pods = space.brokers()

    own = {"id": 0, "host": "kafka.example", "nodePort": 30094}
    space.edit(MAIN, external={"type": "NodePort", "brokers": [own]})
    until_equal(lambda: space.status(MAIN)["externalBootstrapServers"], "kafka.example:30094")
    assert space.brokers() == pods

    space.edit(MAIN, external=None, networkPolicy={"enabled": False})
    space.until_calm()
    assert space.names("services,networkpolicies") == ["main", "main-0-broker", "main-peers"]


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_clients_outside_are_shown_a_certificate_that_names_nothing_inside(space, tmp_path):
    space.kubernetes.require_lab()

    def provide(*key):
        names = "subjectAltName=DNS:queue.example,IP:10.201.0.11"
        words = ["-subj=/CN=queue", f"-addext={names}", "-out=tls.crt", "-keyout=tls.key"]
        command = ["openssl", "req", "-x509", "-nodes", "-days=90", *key, *words]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        data = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "public"}}
        space.apply({**secret, "stringData": data})
        return data["tls.crt"]

    provide("-newkey=ec", "-pkeyopt=ec_paramgen_curve:P-521")
    brokers = [{"id": 0, "host": "10.201.0.11"}]
    external = {"type": "NodePort", "tls": {"secretName": "public"}, "brokers": brokers}
    space.apply(broker_cluster(replicas=1, security=None, external=external))
    assert "ECDSA P-256 or P-384" in space.until_reason(MAIN, "Stalled", "CertificateInvalid")

    for _ in range(2):
        public = provide("-newkey=rsa:2048")
        space.until_calm()
        outside = space.status(MAIN)["externalBootstrapServers"]
        until_equal(lambda at=outside: space.kubernetes.python("-c", SHOWN, at), public)
    until_shown(space, space.secret("main-broker-tls")["tls.crt"])
