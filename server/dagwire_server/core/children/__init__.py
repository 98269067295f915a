"""How a node makes children, and waits for them."""
