import re

import pytest
from yarl import URL

from tests.api.http.clients import Http


@pytest.fixture
def visitor(http_server):
    return Http(http_server, token="")


async def test_the_page_and_what_it_names_need_no_token(visitor):
    page = await visitor.get("/")

    assert page.headers["content-type"] == "text/html; charset=utf-8"
    kinds = {"js": "javascript", "css": "text/css"}
    named = re.findall(r'(?:src|href)="\.?/?([^"]+\.(js|css))"', page.body.decode())
    assert {suffix for _, suffix in named} == kinds.keys()
    for path, suffix in named:
        assert kinds[suffix] in (await visitor.get(f"/{path}")).headers["content-type"]


async def test_the_page_runs_only_its_own_scripts_and_cannot_be_framed(visitor):
    headers = (await visitor.request("HEAD", "/")).headers

    policy = dict(part.split(maxsplit=1) for part in headers["content-security-policy"].split(";"))
    assert policy.get("script-src", policy["default-src"]) == "'self'"
    assert policy["frame-ancestors"] == "'none'"
    assert headers["referrer-policy"] == "no-referrer"


async def test_a_kept_file_is_sent_again_only_if_it_has_changed(visitor):
    first = await visitor.get("/")

    same = await visitor.get("/", headers={"if-none-match": first.headers["etag"]})
    older = await visitor.get("/", headers={"if-none-match": '"older"'})

    assert first.headers["cache-control"] == "no-cache"
    assert (same.status, same.body, older.body) == (304, b"", first.body)


@pytest.mark.parametrize("path", ["/../assets.py", "/%2e%2e/assets.py", "/%00", "/missing.js"])
async def test_no_other_file_is_served(visitor, path):
    assert (await visitor.get(URL(path, encoded=True))).status == 404
