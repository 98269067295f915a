"""A schema's version is the number of migrations that it has had."""

from pathlib import Path

from dagwire_server.base.errors import StartupError


def read_migrations(folder: Path) -> list[str]:
    return [path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.sql"))]


def missing_migrations(migrations: list[str], version: int, store: object) -> list[tuple[int, str]]:
    """The migrations after `version`, with their numbers. Raises StartupError."""
    if version > len(migrations):
        raise StartupError(
            f"the store {store} has format {version}, and this Dagwire reads up to "
            f"{len(migrations)}: upgrade it"
        )
    return list(enumerate(migrations, start=1))[version:]
