"""The calls of the services, apart from any transport."""
