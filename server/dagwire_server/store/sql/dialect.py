"""What shared SQL needs of a database.

It writes parameters as `$1`, and the namespace's tables as `ns.runs`. A transaction is a generator
of statements, so SQLite can run it on its writer's thread and PostgreSQL on the event loop.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, Protocol

type Row = tuple[Any, ...]


class Statement(NamedTuple):
    text: str
    arguments: Sequence[Any]
    gives_rows: bool
    """If not, the statement gives the number of rows that it changed."""


type Steps[Result] = Generator[Statement, Any, Result]


def select(text: str, *arguments: Any) -> Steps[list[Row]]:
    rows: list[Row] = yield Statement(text, arguments, gives_rows=True)
    return rows


def change(text: str, *arguments: Any) -> Steps[int]:
    count: int = yield Statement(text, arguments, gives_rows=False)
    return count


class Dialect(Protocol):
    for_update: str
    """Ends a SELECT whose rows nobody else may change until its transaction is over."""
    skip_locked: str
    """The same, but leaves out the rows that others hold."""
    for_share: str
    """As `for_update`, but any number of transactions may hold a row this way."""

    async def rows(self, text: str, *arguments: Any) -> list[Row]:
        """Runs a query that changes nothing."""

    async def page(self, text: str, *arguments: Any) -> tuple[list[Row], bool]:
        """Rows until their first column, `body`, fills a page; and whether more may follow."""

    async def transact[Result](self, steps: Steps[Result], *, alone: bool = False) -> Result:
        """An exception rolls it back. In a namespace, those that are `alone` run one at a time."""
