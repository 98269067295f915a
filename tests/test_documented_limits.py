import re
from dataclasses import fields
from pathlib import Path

from dagwire_server.base.limits import Limits


def test_the_manual_lists_every_limit_that_an_operator_can_set():
    _, table = (Path(__file__).parents[1] / "docs/server.md").read_text().split("\n## Limits\n")
    listed = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    assert sorted(listed) == sorted(each.name for each in fields(Limits))
