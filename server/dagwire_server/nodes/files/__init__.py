"""`file`, and the workspace that confines it."""
