import base64
import json
import random
import string
import time
from urllib.parse import quote, quote_plus
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwire_server.base.masking import SecretChangedError, Secrets, StreamMask
from dagwire_server.base.masking.parts import looks_random
from dagwire_server.base.values import shorten
from tests import stored
from tests.graphs import events_of, finish, graph, node
from tests.harness import PLUGIN

SECRET = 'hunter2/é "x"+\\&'
KEY_LINES = base64.encodebytes(random.Random(0).randbytes(1200)).decode()
PEM = f"-----BEGIN KEY-----\n{KEY_LINES}-----END KEY-----"
SECRETS = Secrets({"KEY": SECRET, "PREFIX": "hunter2", "PIN": "12345678", "ECHO": "abab"})


@pytest.mark.parametrize(
    "disguised",
    [
        SECRET,
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        quote(quote(SECRET)),
        json.dumps(SECRET)[1:-1],
        repr(SECRET)[1:-1],
    ],
)
def test_a_secret_is_masked_however_it_is_escaped(disguised):
    assert SECRETS.mask(f"<{disguised}>") == "<***>"
    assert json.loads(SECRETS.mask_json(json.dumps({disguised: [disguised]}).encode())) == {
        "***": ["***"]
    }


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_masked_inside_basic_credentials(user):
    assert "***" in SECRETS.mask(base64.b64encode(f"{user}:{SECRET}".encode()).decode())


def test_part_of_a_secret_is_masked_where_a_message_was_cut_or_a_line_was_picked():
    secrets = Secrets({"KEY": "first line of it\nsecond line of it"})
    assert secrets.mask("error: second line of it") == "error: ***"
    assert secrets.mask_message(shorten("path /first line of it", 14)).startswith("path /***...")


def test_only_a_number_that_is_the_secret_is_masked():
    assert (
        SECRETS.mask_json(b"[12345678,9123456789,0.12345678]") == b'["***",9123456789,0.12345678]'
    )


@pytest.mark.parametrize("offset", range(3))
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize(("width", "newline"), [(64, "\n"), (76, "\r\n"), (1000, "")])
def test_a_secret_is_masked_in_base64_of_any_alphabet_and_width(offset, encode, width, newline):
    secret = "why???>>>~~~" * 12
    secrets, line = Secrets({"KEY": secret}), encode(bytes(offset) + secret.encode()).decode()
    text = newline.join(line[at : at + width] for at in range(0, len(line), width))
    masked, stream = secrets.mask(text), StreamMask(secrets)
    assert len(masked.replace("***", "", 1)) <= 6
    assert json.loads(secrets.mask_json(json.dumps(text).encode())) == masked
    assert "".join(map(stream.feed, text)) + stream.finish() == masked


def test_a_secret_that_is_json_is_masked_once_parsed_and_so_are_its_longer_strings():
    secrets = Secrets({"A": '{"user": "me", "keys": ["open sesame"]}', "B": '{"pin": 123}'})
    stored = b'[{"user":"me","keys":["open sesame"]},"say open sesame","me"]'
    assert secrets.mask_json(stored) == b'["***","say ***","me"]'
    assert secrets.mask_json(b'{"json":{"pin":123}}') == b'{"json":"***"}'


def test_a_secret_is_masked_in_the_lower_case_of_a_host_name():
    assert Secrets({"KEY": "TeNant-42"}).mask("tenant-42.a.test:80") == "***.a.test:80"


def test_neither_many_chunks_nor_many_cuts_stall_masking():
    secrets = Secrets({"KEY": PEM})
    stream, start = StreamMask(secrets), time.process_time()
    for number in range(5000):
        stream.feed(f"line {number} of a log\n")
    masked = secrets.mask_message(shorten(PEM, 12) * 100_000)
    assert time.process_time() - start < 2
    assert "BEGIN" not in masked[:65_536]


@pytest.mark.parametrize(
    "ordinary",
    [
        "5432",
        "production",
        "us-east-1",
        "2024-01-15T10:00:00Z",
        "db-prod-eu-west-1a.internal.example.com",
        "https://api.example.com/v1/chat",
        '{"user": "customer", "db": "production"}',
    ],
)
def test_an_ordinary_secret_is_masked_only_once_it_is_named(ordinary):
    secrets = Secrets({"KEY": ordinary, "OTHER": "unrelated"}).unnamed()
    secrets.name(["OTHER"], hidden_too=True)
    assert secrets.mask(ordinary) == ordinary
    secrets.name(["KEY"], hidden_too=False)
    assert secrets.mask(ordinary) == "***"


@pytest.mark.parametrize(
    "alphabet", [string.hexdigits, string.ascii_lowercase, string.digits, string.printable[:94]]
)
def test_a_long_random_secret_is_masked_although_nothing_names_it(alphabet):
    for seed in range(10):
        secret = "".join(random.Random(seed).choices(alphabet, k=24))
        assert Secrets({"KEY": secret}).unnamed().mask(f" {secret} ") == " *** "


@pytest.mark.parametrize(
    "form",
    [
        "https://hooks.example.com/services/T01/{}",
        "https://api.example.com/bot{}/send",
        "https://example.com/feed?user=1&key={}",
        "postgresql://app:{}@db.internal/shop",
        "Bearer {}",
        "Server=db;User=app;Password={};",
        '{{"url": "https://example.com/{}"}}',
    ],
)
def test_the_token_inside_a_secret_is_masked_by_itself(form):
    token, path = "q7Zk2vX9pLw4Rt8NbC1y", "/bot" if "/bot" in form else "/"
    secrets = Secrets({"KEY": form.format(token)}).unnamed()
    assert secrets.mask(f"no services at {path}{token}") == "no services at /***"


def test_the_path_of_a_url_is_masked_in_a_run_that_names_it():
    secrets = Secrets({"HOOK": "https://example.com/hooks/my-token-1?key=open-sesame"})
    assert secrets.mask("POST /hooks/my-token-1 open-sesame hooks") == "POST /*** *** hooks"


def test_a_sealed_text_opens_only_with_every_secret_that_it_holds():
    values = {"A": "first secret", "B": "q7Zk2vX9pLw4Rt8NbC1y", "C": "not in the text"}
    texts = [quote(values["A"]).encode(), base64.b64encode(values["B"].encode())]
    sealed = Secrets(values).seal(texts)
    assert Secrets({"renamed": values["A"], "B": values["B"]}).unseal(sealed, "it") == texts
    for missing in "AB":
        with pytest.raises(SecretChangedError):
            Secrets(values | {missing: "something else"}).unseal(sealed, "it")


def test_masking_keeps_json_valid():
    assert json.loads(SECRETS.mask_json(b"[12345678,1234,true]")) == ["***", 1234, True]


@settings(derandomize=True, database=None, deadline=None)
@given(
    parts=st.lists(st.sampled_from([SECRET, quote(SECRET), "hunter", "hunter2", "ab", "%", " "])),
    size=st.integers(1, 9),
)
def test_a_stream_is_masked_as_its_whole_text_is_wherever_it_is_cut(parts, size):
    text, mask = "".join(parts), StreamMask(SECRETS)
    chunks = [mask.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(chunks) + mask.finish() == SECRETS.mask(text)


def test_a_stream_holds_back_only_what_could_begin_a_secret():
    mask = StreamMask(SECRETS)
    assert [mask.feed("done\n"), mask.feed("a hunt"), mask.feed("ing dog")] == [
        "done\n",
        "a ",
        "hunting dog",
    ]


async def test_a_secret_reaches_its_node_and_nothing_that_is_kept(start_server, tmp_path):
    (tmp_path / "FILED").write_text("from-a-file\r\n")
    env = {"DAGWIRE_SECRET_KEY": "s3cret-value"}
    server = start_server(
        "--plugin", PLUGIN, "--allow-shell", "--secrets-folder", tmp_path, env=env
    )
    key = "${{ secrets.KEY }}"
    async with server.client() as client:
        run = await finish(
            client,
            graph(
                node(
                    "length",
                    "value",
                    ["${{ length(secrets.KEY) }}", "${{ length(secrets.FILED) }}"],
                ),
                node("pure", "value", {"v": key}),
                node("large", "big", {"text": key, "size": 100_000}),
                node("error", "fail", {"message": "x" * 4090 + key}),
                node("params", "sleep", {"duration_ms": key}),
                node("long_params", "sleep", {"duration_ms": "x" * 190 + key + "x" * 400}),
                node("raised", "record", {"path": f"/absent/{key}"}),
            ),
        )
        script = 'printf %s "${KEY%%-*}"; sleep 0.1; printf %s "-${KEY#*-} s3"'
        split = await client.run(
            graph(node("a", "script", {"script": script, "env": {"KEY": key}}))
        )
        streamed = "".join(event.text or "" for event in await events_of(client, split.id))

    assert run.nodes["length"].output == [12, 11]
    assert (run.nodes["pure"].output, run.nodes["large"].output) == ({"v": "***"}, "***" * 100_000)
    assert streamed == "*** s3"
    kept = stored.everything(server.store)
    assert b"s3cre" not in kept + "".join(server.stderr).encode()


@pytest.mark.parametrize(
    "name",
    [
        "acme-analytics-prod-01",
        "customer_orders_2024_q1",
        "Billing-k8s-EU-west-1a",
        "nightly-export-4-5-20250929",
    ],
)
def test_a_long_name_is_masked_only_in_a_run_that_names_its_secret(name):
    secrets = Secrets({"CLOUD": json.dumps({"project": name})}).unnamed()
    assert secrets.mask(f"gs://{name}/x") == f"gs://{name}/x"
    secrets.name(["CLOUD"], hidden_too=False)
    assert secrets.mask(f"gs://{name}/x") == "gs://***/x"


def test_a_generated_token_is_masked_in_every_run():
    draw = random.Random(0).randbytes
    tokens = ["xoxb-1234567890-abcdefghij", "key-qzkxvwtb-prod-2024"]
    tokens += [base64.urlsafe_b64encode(draw(18)).decode() for _ in range(2000)]
    tokens += [str(UUID(bytes=draw(16))) for _ in range(2000)]
    assert [token for token in tokens if not looks_random(token)] == []
    assert Secrets({"KEY": tokens[0]}).unnamed().mask(f"<{tokens[0]}>") == "<***>"


def test_only_a_random_secret_is_masked_in_a_files_id_and_size():
    token = "9f86d081884c7d659a2feaa0c55ad015"
    secrets = Secrets({"PORT": "5432", "WORD": "size", "TOKEN": token})
    file = {"$blob": "ab5432".ljust(32, "c"), "size": 5432, "media_type": "text/5432"}
    assert secrets.mask_value([file | {"port": 5432}]) == [
        file | {"media_type": "text/***", "port": "***"}
    ]
    for leak in token, "5432":
        assert secrets.mask_value(file | {"$blob": leak})["$blob"] == "***"
