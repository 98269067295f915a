import pytest

from dagwire_server.boot.secrets import read_secrets
from dagwire_server.nodes.services import read_services


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_operators_files_open_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "KEY").write_text("a naïve secret\n", encoding, newline=newline)
    assert read_secrets(tmp_path, {}) == {"KEY": "a naïve secret"}
    services = tmp_path / "services.toml"
    services.write_text('[mcp.time]\ncommand = "café"\n', encoding, newline=newline)
    assert read_services(services).mcp["time"].command == "café"
