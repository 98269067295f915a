"""The memory that requests and responses take, whichever transport carries them."""
