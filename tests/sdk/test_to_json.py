import collections
import dataclasses
import enum
import json
import math
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, Field

import dagwire
from dagwire.authoring import definitions_in
from dagwire.to_json import NotJsonError, to_json
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import InvalidValueError, encode_checked
from dagwire_server.graph.json_schema import Schema
from tests.sdk.graphs import value


class Colour(enum.Enum):
    RED = "red"


class Loose(pydantic.BaseModel):
    link: pydantic.AnyUrl = pydantic.AnyUrl("a://b")
    held: Any


@dataclasses.dataclass
class Row:
    when: Any


PLAIN = [
    ([np.int64(1), np.float64(1.5), np.float32(0.5), np.longdouble(2)], [1, 1.5, 0.5, 2]),
    ([np.True_, np.str_("a"), np.bytes_(b"a"), b"a"], [True, "a", "YQ==", "YQ=="]),
    ([np.eye(2), np.array(3)], [[[1, 0], [0, 1]], 3]),
    (np.array(["2024-01-02"], "datetime64[ns]"), ["2024-01-02T00:00:00.000000000"]),
    ([np.timedelta64(10**9, "ns"), pd.Timedelta("1s")], ["PT1S", "PT1S"]),
    (np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), [{"a": 1, "b": 2.5}]),
    (pd.Timestamp("2024-01-02", tz="UTC"), "2024-01-02T00:00:00Z"),
    (pd.Series(pd.to_datetime(["2024-01-02"])), ["2024-01-02T00:00:00"]),
    ({np.int64(1): None, Path("a"): Path("b")}, {"1": None, "a": "b"}),
    ([Decimal("1.10"), {1}, Colour.RED], ["1.10", [1], "red"]),
    (
        [range(1), collections.deque([1]), {"a": 2}.keys(), {"a": 2}.values()],
        [[0], [1], ["a"], [2]],
    ),
    (Loose(held=[np.arange(2), None]), {"link": "a://b", "held": [[0, 1], None]}),
]


@pytest.mark.parametrize(("given", "plain"), PLAIN)
def test_a_value_is_written_as_plain_json(given, plain):
    assert json.loads(to_json(given, "output")) == plain


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": [1, Row(pd.NaT)]}, "output.rows[1].when: NaT"),
        (np.array(["2024", "NaT"], "datetime64[s]"), "output[1]: NaT"),
        ({"a": np.array([[1, math.inf]])}, "output.a[0][1]: NaN"),
        ([np.float32("nan")], "output[0]: NaN"),
        (math.nan, "output: NaN"),
        ([pd.NA], "output[0]: a value of type NAType"),
        (Loose(held={"x": math.nan}), "output.held.x: NaN"),
        (Loose(held=[pd.NaT]), "output.held[0]: NaT"),
        (Loose(held=object()), "output.held: a value of type object"),
        ({"a": pd.DataFrame({"b": [1]})}, "output.a: a DataFrame would lose its labels"),
        (pd.Series({"b": 1}), "output: a Series would lose its labels"),
        ({"a": {(1, 2): 3}}, "output.a: a key must be"),
        ({"a": {np.True_: 3}}, "output.a: a key must be"),
        ({"a": [{1: "a", "1": "b"}]}, 'output.a[0]: two keys are both written as "1"'),
        ({"-0.5": None, -0.5: 1}, 'output: two keys are both written as "-0.5"'),
        ({"a": [1j]}, "output.a[0]: a value of type complex"),
        ({"a": "\ud800"}, "output.a: "),
    ],
)
def test_what_cannot_be_written_is_named_by_its_path(given, message):
    with pytest.raises(NotJsonError) as refusal:
        to_json(given, "output")
    assert str(refusal.value).startswith(message)
    with pytest.raises(InvalidValueError) as refusal:
        encode_checked(given, "the output", Limits())
    assert message in str(refusal.value)


async def test_a_client_sends_the_same_values(client):
    run = await client.run(value("${{ input }}"), input={"all": [given for given, _ in PLAIN]})
    assert run.output == {"all": [plain for _, plain in PLAIN]}
    with pytest.raises(dagwire.InvalidGraphError, match=r"input\.at\[0\]: NaT"):
        await client.run(value(1), input={"at": [pd.NaT]})


class Inner(pydantic.BaseModel):
    user_name: str = Field(alias="userName")


class Aliased(pydantic.BaseModel, strict=True):
    inners: dict[str, list[Inner]] = Field(alias="Inners")
    read: datetime = Field(validation_alias="readAs")
    written: tuple[int, int] = Field(serialization_alias="writtenAs")
    either: set[Colour] = Field(validation_alias=AliasChoices("x", "y"))
    deep: Path = Field(validation_alias=AliasPath("a", 0))

    @pydantic.computed_field
    def total(self) -> int:
        return sum(self.written)


@dataclasses.dataclass
class Typed:
    at: datetime
    path: Path
    by_number: dict[int, Decimal]
    pair: tuple[bytes, Colour]


@pytest.mark.parametrize(
    "output",
    [
        Aliased(
            Inners={"k": [Inner(userName="ada")]},
            readAs=datetime(2024, 1, 2),
            written=(1, 2),
            y={Colour.RED},
            a=[Path("p")],
        ),
        Typed(
            datetime(2024, 1, 2, tzinfo=UTC), Path("p"), {1: Decimal("1.10")}, (b"\xff", Colour.RED)
        ),
    ],
)
def test_an_output_arrives_as_the_next_nodes_params(output):
    @dagwire.node("next")
    def following(ctx, params: type(output)):
        return params

    (definition,) = definitions_in(following)
    params = json.loads(to_json(output, "output"))
    assert not list(Schema(definition.params_schema).mismatches(params))
    assert definition.call(SimpleNamespace(params=params)) == output


@pytest.mark.parametrize("member", [math.nan, [math.inf], {1: "a", "1": "b"}, np.float64("nan")])
def test_long_text_beside_a_fault_does_not_hide_it(member):
    with pytest.raises(ValueError, match=r"output\.bad"):
        to_json({"text": "x" * 100_000, "bad": member}, "output")
