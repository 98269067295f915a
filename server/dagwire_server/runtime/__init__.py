"""What drives the machines: commits, slots, timers, handlers and the event bus."""
