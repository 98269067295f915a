"""The form of a blob's id."""

import re

BLOB_ID = re.compile(r"[0-9a-f]{32}")
