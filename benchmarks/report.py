"""Prints figures beside their targets."""

from collections.abc import Sequence


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, ready for docs/performance.md."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def verdict(figure: str, target: str, met: bool) -> str:
    return f"{figure} (target {target}{'' if met else ', MISSED'})"
