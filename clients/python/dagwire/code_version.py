"""A hash of the source that a handler may run, so that a cache forgets what older code gave."""

import hashlib
import re
import secrets
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

# This also finds the imports inside functions, which have not run when a plugin is loaded.
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w.,\t ]+))", re.MULTILINE)
_INSTALLED = ("site-packages", "dist-packages")


def code_version(*module_names: str) -> str:
    """Covers each module's package, and the modules and packages beside it that it imports."""
    own = (name for name in dict.fromkeys(module_names) if name not in sys.stdlib_module_names)
    return "".join(_version_of(sys.modules.get(name)) for name in own)


@cache
def _version_of(module: ModuleType | None) -> str:
    file = getattr(module, "__file__", None)
    if not file or not Path(file).is_file():
        return secrets.token_hex(8)  # Code with no source may differ in the next process.
    top = Path(file).resolve()
    for _ in filter(None, (getattr(module, "__package__", None) or "").split(".")):
        top = top.parent
    digest = hashlib.sha256()
    for path, source in sorted(_sources(top).items()):
        digest.update(b"%b\0%d\0%b" % (bytes(path.relative_to(top.parent)), len(source), source))
    return digest.hexdigest()[:16]


def _sources(top: Path) -> dict[Path, bytes]:
    """`top` is a module's file or a package's folder."""
    root = top.parent
    sources: dict[Path, bytes] = {}
    seen: set[str] = set()
    pending = [top]
    while pending:
        unit = pending.pop()
        for path in unit.rglob("*.py") if unit.is_dir() else [unit]:
            try:
                sources[path] = source = path.read_bytes()
            except OSError:
                continue  # Most imported names are not beside the plugin.
            if root.name not in _INSTALLED:  # There, every library is beside it.
                names = _imported(source) - seen
                seen |= names
                pending += [root / f"{name}{suffix}" for name in names for suffix in ("", ".py")]
    return sources


def _imported(source: bytes) -> set[str]:
    """The first part of each absolute import's name."""
    clauses = (part for match in _IMPORT.findall(source) for part in b"".join(match).split(b","))
    return {name[0].decode() for clause in clauses if (name := re.search(rb"\w+", clause))}
