"""A real nginx in front of a server, with every default but its timeouts."""

import subprocess

from tests.clients.drivers import eventually, free_addresses
from tests.clients.toolchains import require

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log info;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {settings}
    server {{
        listen {address} http2;
        location / {{ grpc_pass {grpc}; }}
    }}
    server {{
        listen {http_address};
        location / {{ proxy_pass http://{http}; }}
    }}
}}
"""
_TIMEOUTS = ("client_body", "send", "grpc_read", "grpc_send", "proxy_read", "proxy_send")


class Nginx:
    """`address` passes gRPC on to `grpc`, and `http_address` passes HTTP on to `http`."""

    def __init__(self, folder, grpc, http=None, timeout_ms=None):
        self.folder = folder
        self.address, self.http_address = free_addresses(2)
        timeouts = [f"{name}_timeout {timeout_ms}ms;" for name in _TIMEOUTS if timeout_ms]
        config = _CONFIG.format(
            settings=" ".join(timeouts),
            address=self.address,
            http_address=self.http_address,
            grpc=grpc,
            http=http or grpc,
        )
        (folder / "nginx.conf").write_text(config)
        command = [
            require("nginx", "/usr/sbin"),
            "-p",
            folder,
            "-e",
            "error.log",
            "-c",
            "nginx.conf",
        ]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        eventually(self._is_listening, "nginx to listen")

    def requests(self, rpc):
        """How many calls of this name have ended."""
        return (self.folder / "access.log").read_text().count(f"/{rpc} HTTP")

    def timeouts(self, rpc):
        """How many calls of this name it has ended for their silence."""
        lines = (self.folder / "error.log").read_text().splitlines()
        return sum("timed out" in line and f"/{rpc} HTTP" in line for line in lines)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None, (self.folder / "error.log").read_text()
        return (self.folder / "nginx.pid").exists()
