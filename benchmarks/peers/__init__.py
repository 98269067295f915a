"""Each peer with its durable store on, in the fastest form that keeps it durable."""
