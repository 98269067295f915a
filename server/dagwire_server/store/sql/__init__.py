"""What the stores on SQLite and on PostgreSQL share: all SQL but their appends and locks."""
