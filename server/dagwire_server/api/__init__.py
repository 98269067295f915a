"""The engine's gRPC and HTTP APIs. They translate requests, and hold no run's state."""
