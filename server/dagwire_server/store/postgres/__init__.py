"""The store on PostgreSQL, which any number of replicas share."""
