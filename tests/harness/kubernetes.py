"""A Kubernetes to test on: the lab, or the cluster that GUICHET_TEST_KUBECONFIG names.

Every command is given its kubeconfig, so the ambient one is never read.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness import paths, processes, wait
from harness.chart import package

KUBELAB = paths.ROOT / "tests/lab/kubelab"
LAB_STATE = Path(os.environ.get("KUBELAB_STATE", "/var/tmp/kubelab"))
CHART = paths.ROOT / "charts/guichet"
EXAMPLES = paths.ROOT / "examples"
RELEASE = "guichet"
OPERATOR_NAMESPACE = "guichet-test-system"
OPERATOR = f"{RELEASE}-operator"

# Longer than the slowest periodic pass.
QUIET_S = 32

Json = Any

OPEN = {"allowPlaintext": True}

# Each look starts a kubectl, which would take a core from the brokers.
until = partial(wait.until, every=1)
until_equal = partial(wait.until_equal, every=1, ignoring=(KeyError,))

_TROUBLES = '{range ..conditions[?(@.message!="")]}{.type} {.reason}: {.message}{"\\n"}{end}'
_CALL = """
import json, sys
from harness.client import Client
bootstrap, method, arguments = json.loads(sys.argv[1])
print(json.dumps(getattr(Client(bootstrap), method)(*arguments), default=str))
"""


class Kubernetes:
    def __init__(self, kubeconfig: Path, image: str, *, is_lab: bool):
        self.kubeconfig = kubeconfig
        self.image = image
        self.is_lab = is_lab
        self.prefix: Sequence[str | Path] = [KUBELAB, "exec"] if is_lab else []
        """Runs a command where the names of Services resolve."""

    def run(
        self, tool: str, *words: str | Path, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        command = [*self.prefix, tool, f"--kubeconfig={self.kubeconfig}", *words]
        return processes.run(command, stdin=stdin, check=check, timeout=330)

    def python(self, *words: str | Path) -> str:
        """Runs Python, with the harness at hand, where the names of Services resolve."""
        python = ["env", f"PYTHONPATH={paths.ROOT / 'tests'}", sys.executable, *words]
        return processes.run([*self.prefix, *python], timeout=600).stdout

    def require_lab(self) -> None:
        if not self.is_lab:
            raise paths.NotInstalled("this needs the lab, not GUICHET_TEST_KUBECONFIG")

    def lab(self, *words: str | Path) -> None:
        self.require_lab()
        processes.run([KUBELAB, *words])

    def load(self, image: str, binaries: Path = paths.BINARIES) -> None:
        self.lab("load", image, binaries / "guichet", binaries / "guichet-operator")

    def install(self, *settings: str, chart: Path = CHART) -> None:
        """Installs the chart, or upgrades it to exactly these settings."""
        repository, _, tag = self.image.rpartition(":")
        values = [f"image.repository={repository}", f"image.tag={tag}", *settings]
        self.run(
            *("helm", "upgrade", "--install", RELEASE, chart, "--wait", "--reset-values"),
            f"--namespace={OPERATOR_NAMESPACE}",
            *(f"--set={value}" for value in values),
        )

    def roll_back(self, revision: int) -> None:
        namespace = f"--namespace={OPERATOR_NAMESPACE}"
        self.run("helm", "rollback", RELEASE, str(revision), namespace, "--wait")

    def uninstall(self) -> None:
        namespace = f"--namespace={OPERATOR_NAMESPACE}"
        self.run("helm", "uninstall", RELEASE, namespace, "--wait", "--ignore-not-found")

    @property
    def system(self) -> "Namespace":
        return Namespace(self, OPERATOR_NAMESPACE)

    def leading_operator(self) -> str:
        lease = self.system.get(f"lease/{OPERATOR}")
        return str(lease["spec"]["holderIdentity"])

    def operator_writes(self) -> list[str]:
        """Every write that the operator has sent, refused or not, but those to its Lease."""
        self.require_lab()
        lines = (LAB_STATE / "audit.log").read_text().split("\n")[:-1]
        return [
            f"{entry['verb']} {entry['requestURI']}"
            for entry in map(json.loads, lines)
            if entry["user"]["username"].endswith(f":{OPERATOR}")
            and entry["objectRef"]["resource"] != "leases"
        ]

    def until_operator_is_quiet(self) -> None:
        def is_quiet() -> bool:
            before = len(self.operator_writes())
            time.sleep(QUIET_S)
            writes = self.operator_writes()[before:]
            assert writes == [], writes
            return True

        # The first spell may still see leaders settle; an operator that loops has no quiet one.
        until("a spell without a write", is_quiet, timeout=QUIET_S * 2, ignoring=(AssertionError,))

    def operator_metrics(self) -> str:
        pod = f"/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{self.leading_operator()}"
        return self.system.kubectl("get", f"--raw={pod}:8080/proxy/metrics")

    @contextmanager
    def without_operator(self) -> Iterator[None]:
        self.system.kubectl("scale", f"deployment/{OPERATOR}", "--replicas=0")
        try:
            wait.until("the operator to stop", lambda: not self.system.names("pods"))
            yield
        finally:
            self.system.kubectl("scale", f"deployment/{OPERATOR}", "--replicas=2")

    def powered_off(self, *nodes: str) -> AbstractContextManager[None]:
        return self._switched("stop", "start", nodes)

    def unplugged(self, *nodes: str) -> AbstractContextManager[None]:
        return self._switched("cut", "heal", nodes)

    @contextmanager
    def _switched(self, off: str, on: str, nodes: Sequence[str]) -> Iterator[None]:
        with ExitStack() as stack:
            for number in (node.removeprefix("node") for node in nodes):
                self.lab(off, number)
                stack.callback(self.lab, on, number)
            yield


class Namespace:
    def __init__(self, kubernetes: Kubernetes, name: str):
        self.kubernetes = kubernetes
        self.name = name

    def create(self) -> None:
        """Under the restricted Pod Security level, as all of ours must run."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def delete(self, *, waiting: bool = False) -> None:
        self.kubectl("delete", "namespace", self.name, "--ignore-not-found", f"--wait={waiting}")

    def kubectl(self, *words: str | Path, stdin: str = "") -> str:
        return self.kubernetes.run("kubectl", f"-n={self.name}", *words, stdin=stdin).stdout

    def refusal(self, *words: str | Path, stdin: str = "") -> str:
        """What kubectl says to a command that must fail."""
        done = self.kubernetes.run("kubectl", f"-n={self.name}", *words, stdin=stdin, check=False)
        assert done.returncode != 0, f"{words} {stdin} was accepted"
        return done.stderr

    def apply(self, *objects: Json) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "-f-", stdin=json.dumps(items))

    def edit(self, name: str, **spec: Json) -> None:
        self.kubectl("patch", name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def get(self, name: str) -> Json:
        return json.loads(self.kubectl("get", name, "-ojson"))

    def status(self, name: str) -> Json:
        return self.get(name)["status"]

    def names(self, kind: str) -> list[str]:
        return sorted(item["metadata"]["name"] for item in self.get(kind)["items"])

    def uids(self, kind: str) -> dict[str, str]:
        return {
            each["metadata"]["name"]: each["metadata"]["uid"] for each in self.get(kind)["items"]
        }

    def brokers(self, cluster: str = "main") -> dict[str, str]:
        """The uid of each pod."""
        return {
            name: uid for name, uid in self.uids("pods").items() if name.startswith(f"{cluster}-")
        }

    def volumes(self) -> dict[str, Json]:
        """The spec of each PersistentVolume that the operator keeps for this namespace."""
        found = self.kubectl("get", "pv", f"-lguichet.dev/namespace={self.name}", "-ojson")
        return {each["metadata"]["name"]: each["spec"] for each in json.loads(found)["items"]}

    def secret(self, name: str) -> dict[str, str]:
        data = self.get(f"secret/{name}").get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def login(self, user: str, directory: Path) -> dict[str, str]:
        """A driver's arguments, from the user's Secret as it is now."""
        secret, ca = self.secret(user), directory / f"{user}-{os.urandom(3).hex()}.crt"
        ca.write_text(secret["ca.crt"])
        return {
            "ca": str(ca),
            "user": secret["username"],
            "password": secret["password"],
            "mechanism": secret["sasl.mechanism"],
        }

    def events(self, reason: str) -> list[str]:
        items = self.get("events")["items"]
        return [event["message"] for event in items if event["reason"] == reason]

    def conditions(self, name: str) -> dict[str, Json]:
        """Those that are about the spec as it is now."""
        resource = self.get(name)
        return {
            condition["type"]: condition
            for condition in resource["status"]["conditions"]
            if condition.get("observedGeneration") == resource["metadata"]["generation"]
        }

    def until_reason(self, name: str, condition: str, reason: str, timeout: float = 120) -> str:
        """Returns the condition's message."""

        def message() -> list[str]:
            seen = self.conditions(name)
            assert seen.get(condition, {}).get("reason") == reason, seen
            return [seen[condition]["message"]]

        what = f"{name} to have {condition} for the reason {reason}"
        return wait.until(what, message, timeout=timeout, every=1, ignoring=(AssertionError,))[0]

    def until_ready(self, *names: str) -> None:
        for name in names:
            self.until_reason(name, "Ready", "Usable")

    def until_calm(self, name: str = "brokercluster/main", timeout: float = 240) -> None:
        """Until it is ready, and has nothing to do and nothing to complain of."""

        def is_calm() -> bool:
            seen = self.conditions(name)
            assert {each["reason"] for each in seen.values()} == {"Usable", "AsExpected"}, seen
            return True

        wait.until(
            f"{name} to be calm", is_calm, timeout=timeout, every=1, ignoring=(AssertionError,)
        )

    def bootstrap(self, cluster: str = "main") -> str:
        return str(self.status(f"brokercluster/{cluster}")["bootstrapServers"])

    def kafka(self, method: str, *arguments: Json, cluster: str = "main") -> Json:
        """Calls a method of `harness.client.Client`, from where the cluster can be reached."""
        call = json.dumps([f"{cluster}.{self.name}.svc:9092", method, arguments])
        return json.loads(self.kubernetes.python("-c", _CALL, call))

    def brokers_view(self, pod: str = "main-0") -> Json:
        return json.loads(self.kubectl("exec", pod, "--", "guichet", "status", "--json"))

    def diagnosis(self) -> str:
        commands = [
            ["get", "guichet,pods,pvc,pdb", "-owide"],
            [
                "get",
                "guichet",
                f"-ojsonpath={_TROUBLES}",
            ],
            ["get", "events", "--field-selector=involvedObject.apiVersion=guichet.dev/v1"],
            ["logs", "--prefix", "--tail=40", "-lapp.kubernetes.io/name", "--request-timeout=5s"],
        ]
        run = self.kubernetes.run
        outputs = (run("kubectl", f"-n={self.name}", *words, check=False) for words in commands)
        return "\n".join(done.stdout + done.stderr for done in outputs)


def resource(kind: str, name: str, spec: Mapping[str, Json]) -> Json:
    return {"apiVersion": "guichet.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def broker_cluster(name: str = "main", replicas: int = 3, **spec: Json) -> Json:
    """An open one, unless `security` is given."""
    usual = {"replicas": replicas, "storage": {"size": "1Gi"}, "security": OPEN}
    return resource("BrokerCluster", name, {**usual, **spec})


def open_quickstart() -> list[Json]:
    """The quick start without its user, for clients that have no login."""
    return [broker_cluster(), topic("orders", partitions=6), share_group("billing", "orders")]


def topic(name: str, cluster: str = "main", partitions: int = 3, **spec: Json) -> Json:
    return resource(
        "Topic", name, {"clusterRef": {"name": cluster}, "partitions": partitions, **spec}
    )


def share_group(name: str, *topics: str, cluster: str = "main", **spec: Json) -> Json:
    return resource("ShareGroup", name, {"clusterRef": {"name": cluster}, "topics": topics, **spec})


def broker_user(name: str, cluster: str = "main", **spec: Json) -> Json:
    return resource("BrokerUser", name, {"clusterRef": {"name": cluster}, **spec})


@contextmanager
def _lab() -> Iterator[Kubernetes]:
    """A lab that runs already is used, and left running."""
    if (usable := processes.run([KUBELAB, "usable"], check=False)).returncode != 0:
        raise paths.NotInstalled(f"{usable.stdout.strip()}, or set GUICHET_TEST_KUBECONFIG")
    is_ours = processes.run([KUBELAB, "running"], check=False).returncode != 0
    lab = Kubernetes(LAB_STATE / "kubeconfig", "lab.local/guichet:test", is_lab=True)
    try:
        if is_ours:
            lab.lab("down")
            lab.lab("up")
        lab.load(lab.image)
        yield lab
    finally:
        if is_ours:
            lab.lab("down")


@contextmanager
def _given(kubeconfig: str) -> Iterator[Kubernetes]:
    paths.program("kubectl")
    paths.program("helm")
    image = os.environ.get("GUICHET_TEST_IMAGE", "guichet:0.2.0")
    yield Kubernetes(Path(kubeconfig).resolve(), image, is_lab=False)


@contextmanager
def with_operator() -> Iterator[Kubernetes]:
    given = os.environ.get("GUICHET_TEST_KUBECONFIG")
    with _given(given) if given else _lab() as kubernetes:
        kubernetes.system.create()
        try:
            with tempfile.TemporaryDirectory() as directory:
                kubernetes.install(chart=package(Path(directory)))
            yield kubernetes
        finally:
            kubernetes.uninstall()


@contextmanager
def scratch_namespace(kubernetes: Kubernetes) -> Iterator[Namespace]:
    space = Namespace(kubernetes, f"guichet-test-{os.urandom(3).hex()}")
    space.create()
    if kubernetes.is_lab:
        kubernetes.lab("recycle")
    try:
        yield space
    finally:
        # These need the operator, which the next test may stop. kubectl waits for one at a time.
        space.kubectl("delete", "guichet", "--all", "--wait=false")
        until("the resources to go", lambda: not space.names("guichet"), timeout=120)
        space.delete()
