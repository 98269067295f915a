"""Holds the store against what clients were told and what handlers did. It trusts no server."""

from collections import Counter
from dataclasses import dataclass

import msgspec

from faults.effects import Mark
from faults.load import Witness, fingerprint
from faults.shapes import KEY_LIMIT
from tests.stream_checker import check_stream


@dataclass
class Evidence:
    runs: dict[str, tuple[dict, list]]
    """Each stored run's graph and events, by id."""
    witnesses: dict[str, Witness]
    marks: list[Mark]
    most_unfinished: int
    """The nodes that the servers may accept between them."""

    def events(self, *kinds):
        for _, events in self.runs.values():
            yield from (event for event in events if event.WhichOneof("kind") in kinds)

    def attempts(self, *kinds):
        return {_attempt(event) for event in self.events(*kinds)}

    def interrupted(self):
        return {
            _attempt(event)
            for event in self.events("node_retrying", "node_failed")
            if "INTERRUPTED" in (event.node_retrying.error.reason, event.node_failed.error.reason)
        }

    def acknowledged(self):
        """Each acknowledged run's name, witness and stored events."""
        for name, witness in self.witnesses.items():
            if witness.run_id:
                yield name, witness, self.runs.get(witness.run_id, (None, []))[1]


def _attempt(event):
    return event.run_id, event.node_id, event.attempt


def lost(evidence):
    for name, witness, events in evidence.acknowledged():
        answered = {event.human_approval_response.approval_id for event in events}
        if not events:
            yield f"{name} was acknowledged, and is not stored"
        elif [*map(fingerprint, events[: len(witness.events)])] != witness.events:
            yield f"{name} was watched with other events than are stored"
        elif not answered.issuperset(witness.approval_ids):
            yield f"{name} lacks an approval that was acknowledged"


def run_too_often(evidence):
    for name, count in Counter(graph["name"] for graph, _ in evidence.runs.values()).items():
        if count > (0 if evidence.witnesses[name].was_refused else 1):
            yield f"{name} is stored {count} times"
    started = evidence.attempts("node_started")
    completed = {attempt[:2]: attempt[2] for attempt in evidence.attempts("node_completed")}
    begun, counts = set(), Counter()
    for mark in (mark for mark in evidence.marks if mark.begins):
        attempt, node = mark.attempt, mark.attempt[:2]
        counts[node] += 1
        if attempt in begun:
            yield f"{attempt} began twice"
        elif attempt not in started:
            yield f"{attempt} began, and its start is not stored"
        elif attempt[2] > completed.get(node, attempt[2]):
            yield f"{attempt} began after its node had completed"
        elif 0 < mark.allowed < counts[node]:
            yield f"{attempt} began past its node's retry"
        begun.add(attempt)


def over_a_limit(evidence):
    # An attempt that was given up for lost has no key, though its handler may still run.
    interrupted, holders = evidence.interrupted(), set()
    for mark in evidence.marks:
        if mark.has_key and mark.attempt not in interrupted:
            (holders.add if mark.begins else holders.discard)(mark.attempt)
            if len(holders) > KEY_LIMIT:
                yield f"{sorted(holders)} had the key at once"

    steps = []
    for graph, events in evidence.runs.values():
        if graph["name"].startswith("heavy-"):
            size = len(graph["nodes"])
            steps += (events[0].time_unix_micros, size), (events[-1].time_unix_micros, -size)
    unfinished = 0
    for _, change in sorted(steps):
        if (unfinished := unfinished + change) > evidence.most_unfinished:
            yield f"{unfinished} nodes of the overload were accepted and unfinished"


def hung(evidence):
    for name, witness in evidence.witnesses.items():
        if not (witness.has_ended or witness.was_refused):
            yield f"{name} ({witness.run_id or 'not acknowledged'}) never ended"


def wrong_results(evidence):
    interrupted = evidence.interrupted()
    for name, witness, events in evidence.acknowledged():
        if not (witness.has_ended and events):
            continue
        if events[-1].HasField("workflow_completed"):
            output = msgspec.json.decode(events[-1].workflow_completed.output_json)
            if output != witness.shape.output:
                yield f"{name} gave {output}, not {witness.shape.output}"
        else:
            failures = {_attempt(event) for event in events if event.HasField("node_failed")}
            if not (witness.shape.may_be_interrupted and failures and failures <= interrupted):
                yield f"{name} ended with {events[-1].WhichOneof('kind')}"


def bad_streams(evidence):
    for graph, events in evidence.runs.values():
        try:
            check_stream(graph, events)
        except AssertionError as error:
            yield f"{graph['name']}: {error}"


CHECKS = lost, run_too_often, over_a_limit, hung, wrong_results, bad_streams
