"""Reads the Dockerfile and the files in deploy/."""

import json
import re
from pathlib import Path

import yaml

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"


def stages():
    """The Dockerfile's, each as a list of (instruction, the rest of its line)."""
    text = re.sub(r"(?m)^#.*\n", "", (CHECKOUT / "Dockerfile").read_text()).replace("\\\n", "")
    found = []
    for line in filter(None, text.splitlines()):
        if line.startswith("FROM "):
            found.append([])
        found[-1].append(tuple(line.split(maxsplit=1)))
    return found


def image_command(instruction):
    """That of ENTRYPOINT, CMD or HEALTHCHECK. It must be a list: a shell would swallow signals."""
    text = dict(stages()[-1])[instruction]
    return json.loads(text[text.index("[") :])


def by_kind_and_name(manifests):
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(manifests)
    }


def pod_of(manifests, name):
    """A Deployment's pod, and its one container."""
    pod = manifests["Deployment", name]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    return pod, container
