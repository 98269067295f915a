"""The `ai` type, and the providers that it speaks to."""
