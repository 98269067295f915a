"""The commands, by subject. Each is an ordinary or an async function; `main` lists them."""
