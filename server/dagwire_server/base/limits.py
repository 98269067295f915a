"""Every limit, with those that workers share. The operator sets `Limits`; the rest are fixed."""

from dataclasses import dataclass, field

from dagwire.execution.limits import CHUNK_CHARS as CHUNK_CHARS
from dagwire.execution.limits import ID_CHARS as ID_CHARS
from dagwire.execution.limits import KIB as KIB
from dagwire.execution.limits import MESSAGE_CHARS as MESSAGE_CHARS
from dagwire.execution.limits import METADATA_BYTES as METADATA_BYTES
from dagwire.execution.limits import MIB as MIB
from dagwire.execution.limits import THREADS_PER_SLOT as THREADS_PER_SLOT
from dagwire.execution.limits import WORKER_CAPACITY as WORKER_CAPACITY
from dagwire.execution.limits import AttemptLimits
from dagwire.execution.limits import over_limit as over_limit
from dagwire_server.base.system import usable_memory


@dataclass(frozen=True, slots=True)
class Limits(AttemptLimits):
    document_bytes: int = 64 * MIB
    nodes_per_run: int = 250_000
    memory_bytes: int = field(default_factory=lambda: usable_memory() // 2)
    """The whole server, with the processes that it starts for its own work."""
    blob_bytes: int = 5 * 1024 * MIB
    """One file."""
    blob_grace_ms: int = 300_000
    """How long a blob's bytes are kept after the last thing that named it has gone."""
    network_calls: int = 8192
    """The slots for nodes that only wait on the network, apart from `running_nodes`."""
    network_silence_ms: int = 300_000
    """How long an `http` call or a file's transfer may go without sending or receiving a byte."""
    expression_bytes: int = 8 * KIB
    unfinished_nodes: int = 1_000_000_000
    """The nodes of one namespace's runs in memory. By default `memory_bytes` is reached first."""
    worker_lease_ms: int = 15_000
    """How long a worker may go unheard before its attempts are interrupted."""
    watch_heartbeat_ms: int = 15_000
    """How long a watch may be silent before it gets a response without events."""
    replica_lease_ms: int = 6_000
    """How long a replica may go unheard before the others take its runs."""
    stall_ms: int = 30_000
    """How long the event loop may stand still before the health port fails `liveness`."""

    @property
    def request_bytes(self) -> int:
        """Over any transport: a document and its input, within what protobuf can hold."""
        return min(self.document_bytes + self.value_bytes + MIB, 2**31 - 1)


LABEL_COUNT = 64
KEY_CHARS = 2 * KIB
"""A concurrency key or a rate key, once its templates are filled in."""
SHORTEST_SECRET_CHARS = 4
QUESTION_BYTES = 64 * KIB
"""A `human` node's prompt, and its schema."""
SCHEMA_PARTS = 10_000
"""The values in a plan's JSON Schema, with each `$ref` written out."""
SCHEMA_STEPS = 20_000_000
"""For one check. A step holds one part of a value against one simple subschema."""
SCHEMA_PATTERN_STATES = 1_000_000
"""All the patterns of a plan's JSON Schema, with each counted repetition written out."""
GRAPH_DEPTH = 16
EXTENSION_BYTES = 4 * MIB
EXTENSION_NODES = 2000
COMPUTED_GRAPH_BYTES = 256 * KIB
"""These three bound what is planned in the middle of a run, which happens on the event loop."""
FIRST_SPENDERS = 4
"""How many attempts of a type a budget lets run at once before it knows what one costs."""
FREE_SPENDERS = 8
"""How many it lets run at once while none has cost anything, since the next ones may."""
FREE_RETRIES = 25
"""How often a node runs again after an interruption without using up its `retry`."""
FREE_WORKER_LOSSES = 2
"""The same for a node that may itself be what keeps killing its workers."""
CLEAN_ATTEMPTS = 8
"""A type that was running when a process died is isolated until this many attempts end cleanly."""
CACHE_LOOKUPS = 64
"""How many of one run's nodes are looked up in the cache at once."""
ITERATIONS = 100_000
AGENT_TURNS = 1000
AGENT_TOOLS = 128
TOOL_CALLS_PER_TURN = 128
TOOL_RESULT_CHARS = 64 * KIB
"""A model is shown this much of what a tool gave, and told that there was more."""
CHILDREN_PER_EVENT = 100
APPROVER_COUNT = 100
TEMPLATE_BYTES = 3 * MIB
DURATION_MS = 100 * 365 * 24 * 3_600_000

EXPRESSION_NESTING = 64
"""How deep operators, calls, literals and filters may nest. Evaluation recurses that deep."""
QUERY_STEPS = 2_000_000
"""For the wildcards, descents and filters of one evaluation. A step visits or tests one value."""
QUERY_STEP_BYTES = 64
"""A filter that looks at a large value takes one more step for this much of it."""
WORKING_VALUES = 4
"""All that one evaluation builds along the way may be this many times `value_bytes`."""
PATTERN_CHARS = 8 * KIB
PATTERN_MEMORY = 2 * MIB

MODEL_SILENCE_SECONDS = 600
"""How long a provider may send nothing. A reasoning model thinks for minutes."""
MCP_OPENING_SECONDS = 60
"""Long enough for `npx` or `uvx` to fetch the server first."""
MCP_EXIT_SECONDS = 1
"""How long a server has to exit by itself once its input is closed."""
MCP_TOOL_PAGES = 100
"""A server whose list of tools goes on for longer is going in circles."""
HTTP_REDIRECTS = 10
HTTP_CONNECT_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 3600
"""A server that asks for a longer wait is not tried again."""

UNCOUNTED_MEMORY_BYTES = 256 * MIB
"""The part of `memory_bytes` that is left for the code, small requests and the allocator."""
SMALL_RESERVATION_BYTES = 1 * MIB
"""Work that needs no more memory than this never waits for it."""
FILE_TRANSFER_BYTES = 4 * MIB
"""What is counted for the chunks of a file that is being read or written."""

INLINE_VALUE_BYTES = 256 * KIB
"""A larger value is stored outside the log."""
RESIDENT_OUTPUT_BYTES = 2 * MIB
SHORT_OUTPUT_CHARS = 256
"""Once a run's state has that much of outputs, it keeps only such short ones. The log has all."""
LOAD_BYTES = 8 * MIB
"""A run reads this much of its values at a time, unless one node needs more."""
COMMIT_VALUE_BYTES = 8 * MIB
"""A commit takes no more large values once it has this much, since every run waits for it."""
FAN_OUT_WINDOW = 100
"""While memory is tight, a parent makes no more children once this many have yet to start."""
CHECKPOINT_EVENTS = 1000
"""A run that leaves memory saves its state if it has had this many events since it last did."""
NODE_BYTES, PLANNED_NODE_BYTES = 600, 800
"""What the state and the plan of one node take in memory."""
BATCH_BYTES = 512 * KIB
"""A batch of events is closed once it passes this."""
PAGE_BYTES = 1 * MIB
"""A response is closed once it passes this, which keeps it inside a stock client's 4 MiB."""
STATUS_DETAIL_BYTES = 4 * KIB
STATUS_MESSAGE_BYTES = 1 * KIB
"""Details and message travel encoded in trailers, which clients start to refuse at 8 KiB."""
DEFAULT_PAGE_ITEMS = 100
PAGE_ITEMS = 1000

WORKER_TYPES = 1000
TYPE_BYTES = 256 * KIB
"""What a worker says of one type, with its schemas."""
UNCLAIMED_UPDATE_BYTES = 1 * MIB
"""What is kept of an attempt's updates while no replica has its run."""

BUS_BATCHES = 256
BUS_BYTES = 16 * MIB
STEP_NODES = 200
"""How many nodes one run may settle before the runtime looks at its clock."""
INLINE_PARSE_BYTES = 16 * KIB
"""A larger submission is read in a thread."""
DELETIONS_PER_COMMIT = 100
LINGERING_NODES = 100
"""A larger run, or an open one, is slow to load, and so stays in memory for a while first."""
CACHED_VIEWS = 8
DORMANT_SECONDS = 60
"""A run with nothing to do for this long leaves memory until its next timer."""
