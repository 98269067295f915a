from pathlib import Path

from dagwire_server.core.transitions import node_diagram


def test_the_manual_shows_the_diagram_of_the_transition_table():
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    assert f"```mermaid\n{node_diagram()}\n```" in manual
