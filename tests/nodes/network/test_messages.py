"""Requests and responses as data."""

import time
from email.utils import formatdate

import pytest

from dagwire_server.nodes.builtin import ObjectionError
from dagwire_server.nodes.network.request import Request, url_param
from dagwire_server.nodes.network.response import Response


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("HTTPS://A.test:443", "https://a.test/"),
        ("http://a.test/a%2Fb?sig=x%2By%3D#top", "http://a.test/a%2Fb?sig=x%2By%3D"),
        ("http://bücher.test/é 100%", "http://xn--bcher-kva.test/%C3%A9%20100%25"),
        ("http://a.test@b.test:81/", "http://b.test:81/"),
        ("http://[::1]:81/x\n", "http://[::1]:81/x"),
    ],
)
def test_a_url_keeps_its_escapes_and_gains_the_missing_ones(written, sent):
    assert str(url_param(written)) == sent


@pytest.mark.parametrize(
    "url",
    ["hunter2", "file:///hunter2", "http://a:hunter2/", "http://[hunter2]/", "http://a/hunter2\nb"],
)
def test_an_invalid_url_is_refused_without_being_repeated(url):
    with pytest.raises(ObjectionError) as refusal:
        url_param(url)
    assert "hunter2" not in refusal.value.message


def test_a_downgrade_to_http_drops_credentials():
    request = Request.from_params({"url": "https://me:pw@a.test/", "headers": {"Accept": "a/b"}})
    assert request.redirected(302, "/next").headers.keys() == {"Accept", "Authorization"}
    assert request.redirected(302, "http://a.test/").headers.keys() == {"Accept"}


@pytest.mark.parametrize(
    ("value", "seconds"), [("7", 7), ("", 0), ("-1", 0), ("nan", 0), ("soon", 0)]
)
def test_retry_after_is_seconds_or_ignored(value, seconds):
    assert Response(429, {"retry-after": value}, b"", None).retry_after == seconds


def test_retry_after_may_be_a_date():
    date = formatdate(time.time() + 60, usegmt=True)
    assert 55 < Response(503, {"retry-after": date}, b"", None).retry_after <= 60


@pytest.mark.parametrize(
    ("body", "charset", "expected"),
    [
        (b"caf\xe9", "latin-1", {"body": "café"}),
        (b"caf\xc3\xa9", "no-such-charset", {"body": "café"}),
        (b"caf-dma", "punycode", {"body": "caf-dma"}),
        (rb"a\n", "unicode_escape", {"body": r"a\n"}),
        (b"\x80", "Windows-1252", {"body": "€"}),
        (b"\xa4", "ISO-8859-15", {"body": "€"}),
        (b"\x82\xa0", "Shift_JIS", {"body": "あ"}),
        (b"\xff\x00", None, {"body": "/wA=", "encoding": "base64"}),
        (b"\xc3\xa9", "ascii", {"body": "w6k=", "encoding": "base64"}),
        (b"null", None, {"body": "null", "json": None}),
    ],
)
def test_a_body_loses_nothing_whatever_its_charset(body, charset, expected):
    output = Response(200, {}, body, charset).output()
    assert output == {"status_code": 200, "headers": {}, **expected}
