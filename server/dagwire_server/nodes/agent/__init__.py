"""The `agent` type: a model that calls tools, turn by turn."""
