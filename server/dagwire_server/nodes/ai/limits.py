"""The fixed limits of model calls."""

from dagwire_server.base.limits import MIB

PROCESS_BYTES = 256 * MIB
"""What a model process is charged: the libraries, and some hundreds of calls."""
CALLS_PER_PROCESS = 16
"""Another process is started once each has this many calls. It is no cap."""
BLOCKING_CALLS = 100_000
"""boto3 blocks, so each Bedrock call waits in a thread. The engine's slots are the real limit."""
PROCESS_IDLE_SECONDS = 600
PROCESS_EXIT_SECONDS = 1
FILE_BYTES = 32 * MIB
"""The files of one call together. Providers take no larger request."""
TEXT_FILE_BYTES = 8 * MIB
"""Those of them that are text. More fits no model's window."""
EVENT_BYTES = 64 * MIB
"""One event of a provider's stream."""
BATCH_SECONDS = 0.05
BATCH_SECONDS_PER_STREAM = 0.004
LONGEST_BATCH_SECONDS = 1
"""A stream is read at intervals, which grow with the number of streams in its process."""
WINDOW_REFUSALS = 8
"""How often one call is shortened further because the provider says that it is too long."""
REMEMBERED_WINDOWS = 10_000
TOOL_NAME_CHARS = 64
