import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.harness import clean_environment

COMMAND = str(Path(sys.executable).with_name("dagwire"))


class Cli:
    """Runs the installed command in a folder of its own, with none of the user's settings."""

    def __init__(self, folder):
        self.folder = folder
        self.env = clean_environment(folder, TERM="xterm")
        self.processes = []

    def __call__(self, *arguments, stdin="", env=None):
        process = self.start(*arguments, env=env, stdin=subprocess.PIPE)
        stdout, stderr = process.communicate(stdin)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def start(self, *arguments, env=None, **streams):
        """A dict among the arguments is a graph, and is passed as a file."""
        words = [self._file(each) if isinstance(each, dict) else each for each in arguments]
        process = subprocess.Popen(
            [COMMAND, *words],
            cwd=self.folder,
            env=self.env | (env or {}),
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )
        self.processes.append(process)
        return process

    def on_terminal(self, *arguments, rows=24, columns=80):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        size = {"LINES": "", "COLUMNS": ""}
        process = self.start(*arguments, env=size, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        return Terminal(process, ours)

    def _file(self, graph):
        path = self.folder / f"graph{len(self.processes)}.json"
        path.write_text(json.dumps(graph))
        return path


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self.written = b""
        self._descriptor = descriptor
        self._answered = 0
        self._closed = False

    @property
    def frames(self):
        """What was drawn between one erasure and the next, as lines without their styles."""
        drawings = re.split(
            r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*", self.written.decode(errors="ignore")
        )
        return [re.sub(r"\x1b\[[?\d;]*[mlh]", "", each).splitlines() for each in drawings]

    def wait_for(self, text):
        """The first line that holds `text`, once all of that line has been read."""
        while not (found := [line for line in self._whole_lines() if text in line]):
            assert self._read(), f"{text!r} never appeared in {self.frames[-1]}"
        return found[0]

    def wait_for_frame(self, text):
        """The first frame that holds `text`, once the next has shown that all of it was read."""
        while not (found := [frame for frame in self.frames[:-1] if text in "".join(frame)]):
            assert self._read(), f"{text!r} never appeared in {self.frames[-1]}"
        return found[0]

    def answer(self, prompt, keys):
        """Type once `prompt` has appeared, since the last answer."""
        while prompt.encode() not in self.written[self._answered :]:
            assert self._read(), f"{prompt!r} was never asked in {self.frames[-1]}"
        self._answered = len(self.written)
        self.type(keys)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def finish(self):
        while self._read():
            pass
        os.close(self._descriptor)
        self._closed = True
        return self.process.wait()

    def _whole_lines(self):
        lines = [line for frame in self.frames for line in frame]
        return lines if self.written.endswith(b"\n") or self._closed else lines[:-1]

    def _read(self):
        try:
            chunk = os.read(self._descriptor, 1 << 16)
        except OSError:  # How Linux says that the other end has closed.
            return False
        self.written += chunk
        return bool(chunk)


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    for process in cli.processes:
        with process:
            process.kill()


@pytest.fixture
def remote(cli, server):
    """The command, pointed at the shared server."""
    cli.env |= {"DAGWIRE_SERVER": server.address, "DAGWIRE_TOKEN": server.token}
    return cli
