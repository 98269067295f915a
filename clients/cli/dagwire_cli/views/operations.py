"""Workers and tokens, as tables."""

from collections.abc import Iterable, Iterator

from dagwire import Token, Worker
from dagwire_cli.views.text import local_time, table


def workers(found: Iterable[Worker]) -> Iterator[str]:
    rows = [
        (
            each.id,
            each.name,
            "away" if not each.connected else "draining" if each.draining else "connected",
            f"{each.running:,}/{each.capacity:,}",
            ", ".join(each.types),
        )
        for each in found
    ]
    return table([("WORKER", "NAME", "STATE", "RUNNING", "TYPES"), *rows])


def tokens(found: Iterable[Token]) -> Iterator[str]:
    rows = [
        (
            each.name,
            each.namespace,
            ", ".join(each.roles),
            local_time(each.created_at) if each.created_at else "",
        )
        for each in found
    ]
    return table([("TOKEN", "NAMESPACE", "ROLES", "CREATED"), *rows])


def caller(token: Token) -> Iterator[str]:
    return table(
        [
            ("name:", token.name or "(the server's own token)"),
            ("namespace:", token.namespace),
            ("roles:", ", ".join(token.roles)),
        ]
    )
