"""Files and large values, in the database, a folder or S3."""
