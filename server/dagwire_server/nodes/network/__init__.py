"""`http`, `tcp` and `dns`, and the rules for which addresses may be reached."""
