"""The fork server. Its arguments are the descriptors of its request and reply sockets."""

import contextlib
import gc
import logging
import os
import pickle
import selectors
import signal
import socket
import sys
from collections.abc import Callable

from dagwire.execution.errors import SetupError
from dagwire.execution.frames import kill_group
from dagwire.execution.isolation.child import flush_output, run_job
from dagwire.execution.isolation.logs import forward_logs
from dagwire.execution.isolation.messages import Exited, Forked, NotForked, Setup, sender
from dagwire.execution.plugins import load_plugins
from dagwire.execution.registry import HandlerRegistry, Registry


def main() -> None:
    requests, replies = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    requests.set_inheritable(False)
    replies.set_inheritable(False)
    setup: Setup = pickle.load(sys.stdin.buffer)
    sys.path[:] = setup.path
    uninherited = setup.variables.keys() - os.environ.keys()
    os.environ.update(setup.variables)
    for name in uninherited:  # As in the parent, a plugin sees these, and its children do not.
        os.unsetenv(name)
    send = sender(replies)
    forward_logs(send)
    logging.root.setLevel(logging.INFO)
    registry = HandlerRegistry()
    try:
        registry.add(load_plugins(setup.plugins))
    except SetupError as error:
        send(NotForked(str(error)))
        return
    gc.freeze()  # A collection in a child would otherwise copy the pages that it shares.
    _Forker(registry, requests, replies, send).serve()


class _Forker:
    """It runs no handler and starts no thread, so it is safe to fork and sees its parent die."""

    def __init__(
        self,
        registry: Registry,
        requests: socket.socket,
        replies: socket.socket,
        send: Callable[[object], None],
    ) -> None:
        self._send = send
        self._registry = registry
        self._requests = requests
        self._replies = replies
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
        _, numbers, _, _ = socket.recv_fds(self._requests, 1, 2)
        if not numbers:
            raise EOFError
        with socket.socket(fileno=numbers[0]) as channel, socket.socket(fileno=numbers[1]) as files:
            flush_output()
            try:
                pid = os.fork()
            except OSError as error:
                self._send(NotForked(str(error)))
                return
            if not pid:
                self._become_child(channel, files)
        self._children.add(pid)
        # The child is sent its job only after this, so no handler runs outside the group.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        self._send(Forked(pid))

    def _become_child(self, channel: socket.socket, files: socket.socket) -> None:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._requests, self._replies, self._signalled, self._signals):
                inherited.close()
            channel.set_inheritable(False)
            run_job(self._registry, channel, files)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        self._signalled.recv(4096)
        for pid in [*self._children]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._children.remove(pid)
                self._send(Exited(pid, os.waitstatus_to_exitcode(status)))


if __name__ == "__main__":
    main()
