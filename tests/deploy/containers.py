"""Stands in for a container engine, with this machine's Debian and Python as the base image.

A container is PID 1 of its own namespace, as the image's user. Its paths are moved into a folder,
and its addresses to one of its own on loopback, so ports stay as they are written.
"""

import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil

from tests.deploy.definitions import CHECKOUT, image_command, stages

_IMAGE_PATHS = re.compile(
    r"(?<![\w/])(/opt/dagwire|/src|/usr/bin/tini|/usr/bin/hidden-env|/data|/workspace)\b"
)
_VOLUME_PATHS = re.compile(r"(?<![\w/])(/etc/dagwire|/data|/workspace)\b")
_WAIT_SECONDS = 120


def eventually(condition):
    """Probes are polled: they have no signal to wait on."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return outcome


def _as_user(user, group):
    return {"user": int(user), "group": int(group), "extra_groups": []}


class Image:
    def __init__(self, root):
        self.root = root
        _, build, final = stages()
        nobody = pwd.getpwnam("nobody")
        builder = _as_user(nobody.pw_uid, nobody.pw_gid)
        for folder in "base", "src", "opt":
            (root / folder).mkdir()
            os.chown(root / folder, nobody.pw_uid, nobody.pw_gid)
        python = os.path.realpath(sys.executable)
        subprocess.run([python, "-m", "venv", root / "base"], check=True, **builder)
        # uv passes over a virtual environment, and looks further for its Python.
        path = f"{root}/base/bin:{os.path.dirname(python)}:/usr/bin:/bin"
        registries = {k: v for k, v in os.environ.items() if re.search("CERT|INDEX|PROXY", k)}
        self._follow(build, {**registries, "PATH": path, "HOME": f"{root}/src"}, builder)
        shutil.rmtree(root / "src")

        # The step that changes Debian itself is left out, and tini comes from deploy/check.
        (root / "usr/bin").mkdir(parents=True)
        shutil.copy(shutil.which("tini"), root / "usr/bin")
        steps = [step for step in final if not step[1].startswith(("apt-get", "--from=build"))]
        self.env = self._follow(steps, {"PATH": path}, {})
        self.user = dict(final)["USER"].split(":")

    def place(self, text):
        return _IMAGE_PATHS.sub(rf"{self.root}\1", text)

    def _follow(self, steps, env, user):
        """Gives the variables as the Dockerfile writes them."""
        folder = self.root
        for instruction, text in steps:
            if instruction == "WORKDIR":
                folder = self.root / text.lstrip("/")
            elif instruction == "ENV":
                env |= dict(pair.split("=") for pair in text.replace("$PATH", env["PATH"]).split())
            elif instruction == "COPY":
                *sources, target = text.split()
                for source in sources:
                    _copy(CHECKOUT / source, folder / self.place(target))
            elif instruction == "RUN":
                placed = {name: self.place(value) for name, value in env.items()}
                command = ["sh", "-c", self.place(text)]
                subprocess.run(command, cwd=folder, env=placed, check=True, **user)
        return env


def _copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


class Container:
    def __init__(self, image, folder, address, hosts, args, env, files):
        """`hosts` becomes its /etc/hosts, and `files` maps mounted paths to their contents."""
        self.address, self._image, self._folder = address, image, folder
        folder.mkdir()
        for volume in "data", "workspace":
            subprocess.run(["cp", "-a", image.root / volume, folder], check=True)
        for path, content in files.items():
            mounted = folder / path.lstrip("/")
            (mounted if content is None else mounted.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                mounted.write_bytes(content)
        # A name in place of 0.0.0.0, since Dagwire asks less of a loopback address.
        (folder / "hosts").write_text(f"{address} container\n{hosts}")
        self._env = {name: self._place(value) for name, value in (image.env | env).items()}

        user, group = image.user
        isolated = ["unshare", "--pid", "--kill-child", "--mount-proc"]
        named = ["sh", "-c", 'mount --bind ../hosts /etc/hosts && exec "$@"', "sh"]
        confined = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        confined += ["--no-new-privs", "--bounding-set=-all", "--pdeathsig=keep"]
        confined += ["env"]  # setpriv keeps root's capabilities until it has started a program.
        command = map(self._place, image_command("ENTRYPOINT") + (args or image_command("CMD")))
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*isolated, *named, *confined, *command],
                cwd=folder / "data",
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return (self._folder / "log").read_text()

    @property
    def init(self):
        return psutil.Process(self._process.pid).children()[0]

    @property
    def workspace(self):
        return self._folder / "workspace"

    def execute(self, *command):
        """As `docker exec` does."""
        with self.spawn(*command) as process:
            output = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def spawn(self, *command):
        return subprocess.Popen(
            [self._place(word) for word in command],
            cwd=self._folder / "data",
            env=self._env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **_as_user(*self._image.user),
        )

    def is_healthy(self):
        assert self._process.poll() is None, self.log
        return {0: True, 1: False}[self.execute(*image_command("HEALTHCHECK")).returncode]

    def terminate(self):
        self.init.send_signal(signal.SIGTERM)

    def exit_code(self):
        return self._process.wait(_WAIT_SECONDS)

    def remove(self):
        self._process.kill()
        self._process.wait()

    def _place(self, text):
        text = text.replace("0.0.0.0:", "container:").replace("127.0.0.1:", f"{self.address}:")
        return self._image.place(_VOLUME_PATHS.sub(rf"{self._folder}\1", text))
