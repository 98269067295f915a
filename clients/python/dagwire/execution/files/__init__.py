"""Files for handlers: `ctx.open` and `ctx.save`, wherever the handler runs."""
