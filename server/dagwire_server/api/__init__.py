"""The gRPC face of the engine: translation only."""
