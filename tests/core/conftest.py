import pytest


@pytest.fixture
def forgetful(monkeypatch):
    """Small runs then behave as large ones: outputs leave the state, and checkpoints are saved."""
    monkeypatch.setattr("dagwire_server.core.state.RESIDENT_OUTPUT_BYTES", -1)
    monkeypatch.setattr("dagwire_server.core.state.SHORT_OUTPUT_CHARS", 0)
    monkeypatch.setattr("dagwire_server.core.run_plan.CHECKPOINT_EVENTS", 4)
