"""HTTP: the Connect protocol, ExecGo's contract and the web page, over the same service."""
