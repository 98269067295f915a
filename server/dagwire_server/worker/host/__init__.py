"""The child process of a worker, in which its handlers run."""
