"""Which types run in processes of their own, because their handlers may crash one."""

import logging

from dagwire_server.base.limits import CLEAN_ATTEMPTS
from dagwire_server.core.commands import Suspect
from dagwire_server.graph.catalogue import Catalogue

logger = logging.getLogger(__name__)


class CrashSuspects:
    """A fan-out's other items, and other runs, may well crash as the first node did."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._owed: dict[str, int] = {}
        """By type: how many more of its attempts must end cleanly."""
        self._proven: dict[str, str] = {}
        """By type: the version of its code that has crashed."""

    def __contains__(self, name: str) -> bool:
        if name in self._proven and (kind := self._catalogue.get(name)):
            return kind.code_version == self._proven[name] or name in self._owed
        return name in self._owed

    def note(self, run_id: str, suspect: Suspect) -> None:
        where = {"run_id": run_id, "node_id": suspect.node_id, "type": suspect.type}
        if suspect.is_proven:
            logger.error("a node crashed its process", extra=where)
            self._proven[suspect.type] = suspect.code_version
        else:
            logger.warning("a node was running when its process died", extra=where)
            self._owed[suspect.type] = CLEAN_ATTEMPTS

    def note_clean_ending(self, name: str) -> None:
        if (owed := self._owed.pop(name, 0) - 1) > 0:
            self._owed[name] = owed
