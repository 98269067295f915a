"""URLs as hosted services write them, against a PostgreSQL with TLS and passwords."""

import socket

import pytest
import trustme

from dagwire_server.base.errors import StartupError
from dagwire_server.store.errors import UnreachableError
from dagwire_server.store.opening import open_database
from tests.conftest import new_database
from tests.postgres import PostgresServer, query


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def port(authority):
    new_database()  # It skips the tests if there is no PostgreSQL.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = PostgresServer("password_encryption=scram-sha-256")  # Version 13 defaults to md5.
    certificate = authority.issue_cert("127.0.0.1")
    query(server.url("postgres"), "ALTER ROLE dagwire PASSWORD 'hunter2'")
    server.stop()
    server.write("server.crt", certificate.cert_chain_pems[0].bytes())
    server.write("server.key", certificate.private_key_pem.bytes())
    server.write("pg_hba.conf", b"local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256")
    (server.folder / ".s.PGSQL.5432").symlink_to(f".s.PGSQL.{port}")
    server.start("ssl=on", "listen_addresses=127.0.0.1", f"port={port}")
    yield port
    server.finish()


@pytest.fixture
def url(port, authority, tmp_path, monkeypatch):
    """The system trusts the server's authority, and the user has no root file."""
    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    monkeypatch.setenv("HOME", str(tmp_path))
    return f"postgres://dagwire:hunter2@127.0.0.1:{port}/postgres"


@pytest.mark.parametrize(
    "parameters",
    [
        "sslmode=verify-full&sslrootcert=system",
        "sslrootcert=system&connect_timeout=10&keepalives=1&gssencmode=disable",
        "sslmode=require&channel_binding=require",
        "ssl=true&pgbouncer=true&supa=base-pooler.x",
    ],
)
async def test_a_hosted_services_url_is_taken(url, connect, parameters):
    assert await (await connect(f"{url}?{parameters}")).token_store.list_tokens() == []


async def test_options_reach_the_session(url, connect):
    store = await (await connect(f"{url}?options=-c%20work_mem%3D7MB")).store("default")
    assert await store._sql.rows("SHOW work_mem") == [("7MB",)]


@pytest.mark.parametrize("parameters", ["sslrootcert=system", "channel_binding=require"])
async def test_a_server_that_the_system_does_not_trust_is_refused(url, tmp_path, parameters):
    trustme.CA().cert_pem.write_to_path(tmp_path / "roots.pem")
    await refused(f"{url}?{parameters}", "certificate verify failed.*sslrootcert")


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("sslmode=verify-full", "needs root certificates"),
        ("sslmode=verify-ca&sslrootcert=/absent", "sslrootcert names cannot be read"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=disable&channel_binding=require", "needs TLS"),
        ("channel_binding=required", "must be one of"),
        ("require_auth=scram-sha-256", "require_auth is not supported"),
        ("gssencmode=require", "gssencmode is not supported"),
        ("connect_timeout=soon", "whole number"),
        ("sslaccept=strict", "unrecognized configuration parameter"),
        ("sslmode=disable", "pg_hba.conf"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_with_its_cause(url, parameters, words):
    await refused(f"{url}?{parameters}", words)


async def test_a_variable_that_promises_security_is_not_dropped(url, monkeypatch):
    monkeypatch.setenv("PGREQUIREAUTH", "scram-sha-256")
    await refused(url, "require_auth")


async def test_a_wrong_password_is_not_waited_for(url):
    await refused(url.replace("hunter2", "hunter3") + "?sslmode=require", "password authentication")


async def refused(url, words):
    with pytest.raises(StartupError, match=words) as failure:
        await open_database(url)
    assert not isinstance(failure.value, UnreachableError) and "hunter" not in str(failure.value)
