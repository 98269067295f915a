import asyncio
import errno
import os
import resource

import pytest

from dagwire_server.nodes.files import actions


@pytest.fixture
def append(tmp_path):
    (tmp_path / "log").write_bytes(b"old")
    folder = os.open(tmp_path, os.O_RDONLY)
    yield lambda chunks, check=lambda: None: actions.append(folder, "log", chunks, check)
    os.close(folder)


def cancel():
    raise asyncio.CancelledError


def test_an_append_that_the_disk_takes_in_part_is_taken_back(append, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, before[1]))
    try:
        with pytest.raises(OSError) as raised:
            append([b"new", b"and more"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert raised.value.errno == errno.EFBIG
    append([b"new", b"and more"])
    assert (tmp_path / "log").read_bytes() == b"oldnewand more"


def test_an_append_that_is_cancelled_is_taken_back(append, tmp_path):
    with pytest.raises(asyncio.CancelledError):
        append(step() for step in (lambda: b"new", cancel))
    with pytest.raises(asyncio.CancelledError):
        append([b"new"], cancel)
    assert (tmp_path / "log").read_bytes() == b"old"
