"""The fork server. Its arguments are the descriptors of two sockets: for requests, and for news."""

import contextlib
import os
import pickle
import selectors
import signal
import socket
import sys
from pathlib import Path

from dagwire.execution.frames import kill_group
from dagwire.execution.handlers import checking_params
from dagwire.execution.isolation.child import flush_output, run_job
from dagwire.execution.isolation.messages import Exited, Forked, NotForked, Setup, framed
from dagwire_server.base import logs
from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import Limits
from dagwire_server.boot import tuning
from dagwire_server.boot.confinement import withhold_credentials
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import Registry, build_registry


def main() -> None:
    requests, news = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    requests.set_inheritable(False)
    news.set_inheritable(False)
    setup: Setup = pickle.load(sys.stdin.buffer)
    sys.path[:] = setup.path
    uninherited = setup.variables.keys() - os.environ.keys()
    os.environ.update(setup.variables)
    withhold_credentials(shared=uninherited)
    logs.log_as_json(None)
    try:
        registry = build_registry(Policy(workspace=Path()), Limits(), setup.plugins)
    except StartupError as error:
        news.sendall(framed(NotForked(str(error))))
        return
    tuning.tune_interpreter()
    _Forker(checking_params(registry), requests, news).serve()


class _Forker:
    """It runs no handler and starts no thread, so it is safe to fork and sees its parent die."""

    def __init__(self, registry: Registry, requests: socket.socket, news: socket.socket) -> None:
        self._registry = registry
        self._requests = requests
        self._news = news
        self._signalled, self._signals = socket.socketpair()
        self._children: set[int] = set()

    def serve(self) -> None:
        self._signals.setblocking(False)
        signal.set_wakeup_fd(self._signals.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        selector = selectors.PollSelector()
        selector.register(self._requests, selectors.EVENT_READ, self._fork)
        selector.register(self._signalled, selectors.EVENT_READ, self._reap)
        try:
            with contextlib.suppress(ConnectionError, EOFError):
                while True:
                    for key, _ in selector.select():
                        key.data()
        finally:
            for pid in self._children:
                kill_group(pid)
        flush_output()
        os._exit(0)  # A thread that a plugin has started must not keep this process.

    def _fork(self) -> None:
        _, numbers, _, _ = socket.recv_fds(self._requests, 1, 1)
        if not numbers:
            raise EOFError
        with socket.socket(fileno=numbers[0]) as line:
            flush_output()
            try:
                pid = os.fork()
            except OSError as error:
                self._news.sendall(framed(NotForked(str(error))))
                return
            if not pid:
                self._become_child(line)
        self._children.add(pid)
        # The child is sent its job only after this, so no handler runs outside the group.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        self._news.sendall(framed(Forked(pid)))

    def _become_child(self, line: socket.socket) -> None:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._requests, self._news, self._signalled, self._signals):
                inherited.close()
            line.set_inheritable(False)
            run_job(self._registry, line)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        self._signalled.recv(4096)
        for pid in [*self._children]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._children.remove(pid)
                self._news.sendall(framed(Exited(pid, os.waitstatus_to_exitcode(status))))


if __name__ == "__main__":
    main()
