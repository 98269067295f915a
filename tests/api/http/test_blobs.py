import random

from tests.api.http.clients import Http

DATA = random.Random(2).randbytes(3 * 2**20 + 1)  # More than any other request may have.


async def test_a_raw_body_goes_up_and_comes_down_but_never_as_a_page(http):
    made = await http.request("POST", "/blobs", {"content-type": "text/html"}, data=DATA)
    assert (made.status, made.json["size"], made.json["media_type"]) == (
        201,
        len(DATA),
        "text/html",
    )
    got = await http.get(path := made.headers["location"])
    assert (got.status, got.body) == (200, DATA)
    assert got.headers["content-type"] == "application/octet-stream"
    assert got.headers["content-disposition"] == "attachment"
    assert got.headers["x-content-type-options"] == "nosniff"
    assert (await http.request("HEAD", path)).headers["content-length"] == str(len(DATA))

    rest = await http.get(path, headers={"range": "bytes=2000000-"})
    assert (rest.status, rest.body) == (206, DATA[2_000_000:])
    assert rest.headers["content-range"] == f"bytes 2000000-{len(DATA) - 1}/{len(DATA)}"
    for past in len(DATA), len(DATA) + 1:
        assert (await http.get(path, headers={"range": f"bytes={past}-"})).status == 416


async def test_a_file_needs_a_token_of_its_namespace(http, alone):
    path = (await http.request("POST", "/blobs", data=b"")).headers["location"]
    watcher, stranger = await http.with_role("WATCH"), Http(http.server, "")
    assert [(await each.get(path)).status for each in (watcher, alone, stranger)] == [200, 404, 401]
    assert (await watcher.request("POST", "/blobs", data=b"x")).status == 403
    form = {"content-type": "multipart/form-data; boundary=x"}
    assert (await http.request("POST", "/blobs", form, data=b"x")).status == 415
