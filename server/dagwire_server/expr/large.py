"""Lists and objects that are larger than `value_bytes`, and so are only ever read in part."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from dagwire_server.base.limits import over_limit
from dagwire_server.base.values import Json
from dagwire_server.expr.budget import Budget, Evaluator
from dagwire_server.expr.errors import OverLimitError
from dagwire_server.expr.scope import Scope


@dataclass
class Progress:
    """How far a query has come. A scope may interrupt it, to load the next part."""

    notes: Json
    parts: int = 0
    size: int = 0
    found: list[Json] = field(default_factory=list)


type Resume = Callable[[object, Progress], Progress]
"""Given a query and a fresh start: how far that query has come on one value."""


class LargeValue:
    def __init__(self, size: int, limit: int, kind: str, resume: Resume) -> None:
        self.kind = kind
        """As `kind_of` says it."""
        self._size = size
        self._limit = limit
        self._resume = resume

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, step: str | int) -> Json:
        """A member, which may be large itself."""

    @abstractmethod
    def parts(self, start: int) -> Iterator[Json]:
        """Lists or objects that have all its members between them."""

    def error(self) -> TooLargeError:
        message = over_limit(f"the size of {self.kind}", self._size, self._limit, "value_bytes")
        return TooLargeError(
            f"{message}; read one member, as in `[0]`, or a field of each, as in `[*].name`"
        )

    def select[Notes](
        self,
        query: Callable[[Json, Notes], Collection[Json]],
        notes: Notes,
        budget: Budget,
        span: slice | None = None,
    ) -> tuple[list[Json], Notes]:
        """For a query that treats each member alone. One that is resumed keeps its first notes."""
        progress = self._resume(query, Progress(notes))
        parts = self._sliced(span, progress.parts) if span else self.parts(progress.parts)
        for part in parts:
            found, size = query(part, progress.notes), progress.size
            for member in found:
                size = budget.grow(size, member)
            progress.found += found
            progress.parts, progress.size = progress.parts + 1, size
        return progress.found, progress.notes

    def _sliced(self, span: slice, start: int) -> Iterator[Json]:
        for index in range(len(self))[span][start:] if span.step != 0 else ():
            if isinstance(member := self[index], LargeValue):
                raise member.error()
            yield [member]


class TooLargeError(OverLimitError):
    value: LargeValue | None = None
    """Set if it is what the whole expression gives, for a caller that can go through it."""


def only_whole(path: Evaluator, *, is_result: bool) -> Evaluator:
    """Refuses to let a large value out of its path, since nothing else can work on one."""

    def evaluate(scope: Scope, budget: Budget) -> Json:
        if isinstance(value := path(scope, budget), LargeValue):
            error = value.error()
            error.value = value if is_result else None
            raise error
        return value

    return evaluate
