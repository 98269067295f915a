"""The store of an embedded engine that was given none."""

import shutil
import tempfile
from pathlib import Path
from typing import Self

from dagwire.local import data_folder
from dagwire_server.base.errors import StartupError


class TemporaryStore:
    """A store that is deleted as the block ends, unless it is kept."""

    def __enter__(self) -> Self:
        self.path = Path(tempfile.mkdtemp(prefix="dagwire-"), "store.db")
        self.path.touch(mode=0o600)
        self._kept_in_place = False
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._kept_in_place:
            shutil.rmtree(self.path.parent, ignore_errors=True)

    def keep(self, name: str) -> Path:
        """Give where it now is: in the data folder, or where it was if that cannot be written."""
        from dagwire_server.store.sqlite.backup import back_up

        kept = data_folder() / "runs" / f"{name}.db"
        try:
            for folder in (data_folder(), kept.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            back_up(self.path, kept)
        except OSError, StartupError:
            self._kept_in_place = True
            return self.path
        return kept
