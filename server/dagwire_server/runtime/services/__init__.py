"""What requests ask of an engine: submission, waiting, templates, schedules and retention."""
