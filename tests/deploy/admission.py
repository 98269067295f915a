"""Applies the manifests to a real kube-apiserver. deploy/check runs this, and brings its tools.

The cluster has no controllers and no nodes, so nothing that it takes is started.
"""

import contextlib
import json
import secrets
import subprocess

import pytest
import trustme

from tests.clients.drivers import free_addresses
from tests.deploy.containers import eventually
from tests.deploy.definitions import DEPLOY, by_kind_and_name, pod_of

DEPLOYMENTS = ["dagwire-server", "dagwire-worker"]


@contextlib.contextmanager
def running(folder, program, flags):
    with (folder / f"{program}.log").open("w") as log:
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """It knows only this cluster, whatever the machine's own configuration says."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(32)
    clients, peers, api = free_addresses(3)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    own = authority.issue_cert("127.0.0.1")
    own.private_key_and_cert_chain_pem.write_to_path(pem := folder / "own.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    etcd_flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": f"http://{clients}",
        "advertise-client-urls": f"http://{clients}",
        "listen-peer-urls": f"http://{peers}",
    }
    api_flags = {
        "etcd-servers": f"http://{clients}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # It would refuse a loopback address.
        "secure-port": api.rpartition(":")[2],
        "tls-cert-file": pem,
        "tls-private-key-file": pem,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://{api}",
        "service-account-key-file": pem,
        "service-account-signing-key-file": pem,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    connection = [f"--server=https://{api}", f"--token={token}", "--kubeconfig=kubeconfig"]
    connection += ["--certificate-authority=ca.pem", "--cache-dir=cache"]

    def kubectl(*arguments, objects=()):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        command = ["kubectl", *connection, *arguments]
        return subprocess.run(command, cwd=folder, input=listed, capture_output=True, text=True)

    def is_ready():
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        return kubectl("get", "--raw=/readyz").returncode == 0

    with (
        running(folder, "etcd", etcd_flags),
        running(folder, "kube-apiserver", api_flags) as server,
    ):
        eventually(is_ready)
        yield kubectl


@pytest.fixture(scope="module")
def apply(kubectl):
    """Pod Security only warns of a Deployment, and so does the use of something deprecated."""

    def apply(*objects, flags=("--dry-run=server",)):
        strictly = "--validate=strict", "--warnings-as-errors"
        return kubectl("apply", "--filename=-", *strictly, *flags, objects=objects)

    applied = apply(built()["Namespace", "dagwire"], flags=())
    assert applied.returncode == 0, applied.stderr
    # A controller makes this in a whole cluster, and pods are refused without it.
    assert kubectl("create", "serviceaccount", "default", "--namespace=dagwire").returncode == 0
    return apply


def built(folder="kubernetes"):
    return by_kind_and_name(subprocess.check_output(["kustomize", "build", DEPLOY / folder]))


def as_pod(manifests, name):
    """What the Deployment's controller would make."""
    template = manifests["Deployment", name]["spec"]["template"]
    metadata = {**template["metadata"], "name": name, "namespace": "dagwire"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("folder", ["kubernetes", "kubernetes-queue"])
def test_the_manifests_and_their_pods_are_taken(folder, apply):
    manifests = built(folder)
    objects = [*manifests.values(), *(as_pod(manifests, name) for name in DEPLOYMENTS)]
    applied = apply(*objects, flags=["--server-side"])
    assert applied.returncode == 0, applied.stderr
    assert applied.stdout.count("serverside-applied") == len(objects)


@pytest.mark.parametrize("name", DEPLOYMENTS)
@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"readynessProbe": {}}, "readynessProbe"),
        ({"volumeMounts": [{"name": "absent", "mountPath": "/absent"}]}, 'Not found: "absent"'),
        ({"securityContext": {}}, 'PodSecurity "restricted:latest"'),
    ],
    ids=["an unknown field", "a volume that is not there", "too much privilege"],
)
def test_a_broken_manifest_is_refused(name, change, refusal, apply):
    manifests = built()
    manifests["Deployment", name]["metadata"]["name"] = "broken"
    pod_of(manifests, name)[1].update(change)
    pod = as_pod(manifests, name)
    pod["metadata"]["name"] = "broken"
    for broken in manifests["Deployment", name], pod:
        applied = apply(broken)
        assert applied.returncode != 0
        assert refusal in applied.stderr
