"""What a replica does about the others that share its database."""
