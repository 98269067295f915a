"""What the files must agree on. deploy/check lints them and runs them."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.deploy.definitions import (
    CHECKOUT,
    DEPLOY,
    by_kind_and_name,
    image_command,
    pod_of,
    stages,
)
from tests.harness import DAGWIRE, clean_environment

CLOSING_SECONDS = 10
MANIFESTS = by_kind_and_name(
    "\n---\n".join(
        (DEPLOY / f"kubernetes/{name}.yaml").read_text() for name in ("server", "worker")
    )
)
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DEPLOYMENTS = ["dagwire-server", "dagwire-worker"]


def flags(args):
    return dict(word.partition("=")[::2] for word in args[1:])


def test_the_build_context_is_exactly_what_the_dockerfile_copies():
    rules = (CHECKOUT / ".dockerignore").read_text().splitlines()
    copies = [text for stage in stages() for instruction, text in stage if instruction == "COPY"]
    sources = {word for text in copies if "--from" not in text for word in text.split()[:-1]}
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == sources


def test_the_image_is_not_root_and_allows_nothing_by_itself():
    final = dict(stages()[-1])
    assert final["USER"] == "10001:10001"
    assert image_command("CMD") == ["serve"]
    assert not re.search("PLAINTEXT|ALLOW|TOKEN", final["ENV"])


@pytest.mark.parametrize(("role", "service"), [("server", "server-1"), ("worker", "worker")])
def test_every_flag_exists(role, service):
    args = pod_of(MANIFESTS, f"dagwire-{role}")[1]["args"]
    known = subprocess.check_output([*DAGWIRE, args[0], "--help"], text=True).split()
    assert {*flags(args), *flags(SERVICES[service]["command"])} <= set(known)


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_a_pod_is_killed_only_after_its_grace(name):
    pod, container = pod_of(MANIFESTS, name)
    sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"] if "lifecycle" in container else 0
    needed = sleep + int(flags(container["args"])["--grace"]) + CLOSING_SECONDS
    assert pod["terminationGracePeriodSeconds"] >= needed


@pytest.mark.parametrize("name", ["server-1", "server-2", "worker"])
def test_a_compose_service_is_killed_only_after_its_grace(name):
    needed = int(flags(SERVICES[name]["command"])["--grace"]) + CLOSING_SECONDS
    assert int(SERVICES[name]["stop_grace_period"].removesuffix("s")) >= needed


def test_compose_publishes_on_loopback_only_and_keeps_the_worker_from_the_database():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    assert set(SERVICES["worker"]["networks"]).isdisjoint(SERVICES["postgres"]["networks"])


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_a_pod_is_restricted_and_gets_nothing_from_the_cluster_unasked(name):
    pod, container = pod_of(MANIFESTS, name)
    assert pod["enableServiceLinks"] is pod["automountServiceAccountToken"] is False
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def test_a_worker_gets_no_secret_of_the_servers():
    pod, container = pod_of(MANIFESTS, "dagwire-worker")
    sources = [variable["valueFrom"]["secretKeyRef"]["name"] for variable in container["env"]]
    assert sources == ["dagwire-worker"]
    mounted = [volume["secret"] for volume in pod["volumes"] if "secret" in volume]
    assert [item["key"] for secret in mounted for item in secret["items"]] == ["ca.crt"]


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_probes_can_reach_the_health_port_from_outside_the_pod(name):
    _, container = pod_of(MANIFESTS, name)
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        port = container[probe]["grpc"]["port"]
        assert flags(container["args"])["--health"] == f"0.0.0.0:{port}"


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_a_disruption_budget_selects_its_pods(name):
    labels = MANIFESTS["Deployment", name]["spec"]["template"]["metadata"]["labels"]
    assert MANIFESTS["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == labels


def test_the_health_check_follows_the_server_and_its_database(start_server, own_postgres, tmp_path):
    server = start_server("--health", "127.0.0.1:0", store=own_postgres.new_database())
    address = server.wait_for_log("answering health checks")["address"]

    def check():
        command = [sys.executable, DEPLOY / "healthcheck.py"]
        env = clean_environment(tmp_path, DAGWIRE_HEALTH=address)
        return subprocess.run(command, env=env, capture_output=True, text=True)

    while check().returncode:
        pass
    own_postgres.stop()
    while "not ready" not in (unready := check()).stderr:
        pass
    own_postgres.start()
    server.kill()
    gone = check()
    assert unready.returncode == gone.returncode == 1
    assert f"no answer from {address}" in gone.stderr
