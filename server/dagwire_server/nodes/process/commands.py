"""Which programs the operator lets plans run."""

import os
import shutil
from pathlib import Path

from dagwire_server.base.errors import StartupError
from dagwire_server.base.values import quote
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.policy import Policy


class Commands:
    def __init__(self, policy: Policy) -> None:
        self.enabled = policy.allow_shell or bool(policy.allowed_commands)
        # Found once, so that nothing a plan does later changes what a name means.
        self._listed = {name: _find(name) for name in policy.allowed_commands}
        self.restricted = bool(self._listed)
        self.programs = [Path(program) for program in self._listed.values()]
        self.flag = f"--allow-shell={','.join(self._listed)}"

    def program(self, command: str) -> str:
        """What to execute for a node's `command`."""
        if not self.restricted or command in self._listed.values():
            return command
        if command not in self._listed:
            raise NotAllowedError(
                "command",
                f"command {quote(command)} is not allowed by {self.flag}",
                "use a listed command, spelt as it is listed",
            )
        return self._listed[command]


def _find(command: str) -> str:
    program = shutil.which(command)
    if program is None:
        raise StartupError(f"--allow-shell: command not found: {quote(command)}")
    return os.path.abspath(program)
