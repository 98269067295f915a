"""The event log, behind a small interface."""
