"""What drives runs. `engine` assembles the parts, and `committer` is the main loop."""
