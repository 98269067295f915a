"""What a retry or a fork does again, and what it keeps."""
