import pytest

from dagwire_cli.assistant.truncation import cut, size, to_text


def nested(depth):
    return "x" * 10_000 if depth == 0 else {"a": [nested(depth - 1), 1], "b": depth}


LARGE = {
    "text": "word " * 5000,
    "escapes": "\0" * 5000,
    "escapes at the ends": "\0" * 900 + "x" * 9000 + "\0" * 900,
    "numbers": list(range(5000)),
    "long items": ["x" * 9000] * 3,
    "many keys": {f"key {i}": "value" * i for i in range(500)},
    "long keys": {"k" * 9000: 1, "l" * 9000: 2},
    "deep": nested(90),
}


@pytest.mark.parametrize("room", [200, 400, 8000])
@pytest.mark.parametrize("name", LARGE)
def test_a_value_of_any_shape_is_cut_to_its_room_with_a_mark(name, room):
    shown = cut(LARGE[name], room)
    assert size(shown) <= room
    assert "[cut" in to_text(shown)
    assert type(shown) is type(LARGE[name])


def test_a_value_that_fits_is_left_alone():
    value = {"a": ["x" * 100, None]}
    assert cut(value, size(value)) is value


def test_small_members_survive_beside_a_large_one_in_their_order():
    shown = cut({"stdout": "x" * 9000, "stderr": "no such file", "exit_code": 2}, 400)
    assert [*shown.items()][1:] == [("stderr", "no such file"), ("exit_code", 2)]


def test_a_list_says_how_many_items_are_missing():
    *items, mark = cut(list(range(900)), 200)
    assert (items, mark) == (list(range(len(items))), f"[cut: {900 - len(items)} more items]")
