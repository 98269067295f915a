"""From a document to a validated, indexed plan."""
