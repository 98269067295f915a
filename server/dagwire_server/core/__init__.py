"""One run's state machine: commands in, events and instructions out. No I/O, no clock."""
