"""A program that follows the released manual. It prints what it saw, as JSON."""

import json
import sys

import dagwire

GRAPH = {
    "nodes": [
        {"id": "nap", "type": "sleep", "params": {"duration_ms": 1}},
        {"id": "ask", "type": "human", "params": {"prompt": "Go?"}, "depends_on": "nap"},
        {
            "id": "each",
            "type": "flaky",
            "depends_on": "ask",
            "for_each": [1, 2],
            "params": {"n": "${{ item }}"},
            "retry": {"count": 1, "delay": "1ms"},
        },
        {"id": "never", "type": "noop", "if": False},
    ],
    "output": "${{ nodes.each.output }}",
}

with dagwire.Client(sys.argv[1]) as client:
    waiting = client.run(GRAPH)
    (request,) = client.approvals(waiting.id)
    client.approve(waiting.id, request.node_id, approval_id=request.approval_id)
    done = client.wait(waiting.id)

    failed = client.run({"nodes": [{"id": "a", "type": "flaky", "params": {"n": 3}}]})
    client.retry(failed.id)
    seen = {
        "sdk": dagwire.__file__,
        "statuses": [waiting.status, done.status, failed.status, client.wait(failed.id).status],
        "prompt": request.prompt,
        "output": done.output,
        "failure": [failed.failed_node, failed.error.message],
        "nodes": {id: node.status for id, node in client.get(done.id).nodes.items()},
        "events": [event.kind for event in client.watch(done.id) if event.node_id == "each/0"],
        "faults": [fault.reason for fault in client.validate({"nodez": []}).faults],
    }
print(json.dumps(seen))
