"""A model process. Only this package imports Pydantic AI, and the engine never imports it."""
