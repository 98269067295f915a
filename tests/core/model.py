"""Random graphs, and the manual's rules for them, written without a thought for speed."""

from collections import Counter

CONDITIONS = [None, None, None, "$.flag", "not $.flag", "$.missing == 1"]


def random_graph(random):
    nodes, edges = [], []
    for index in range(random.randint(1, 9)):
        earlier = [node["id"] for node in nodes]
        node = {
            "id": f"n{index}",
            "type": random.choice(["work", "work", "work", "pure", "timer", "human"]),
            "params": {
                "flag": random.random() < 0.7,
                "failures": random.choice([0, 0, 0, 1, 9]),
                "duration_ms": 5,
            },
            "join": random.choice(["all", "all", "any", "always"]),
            "finally": random.random() < 0.1,
            "retry": {"count": random.choice([0, 0, 2]), "delay": "1ms"},
            "allow_failure": random.random() < 0.25,
            "idempotent": random.random() < 0.3,
            "if": random.choice([None] * 9 + ["false"]),
            "annotations": {"reads": None},
        }
        if node["type"] == "human":
            node["params"] |= {"prompt": "?", "auto_approve": random.random() < 0.2}
            node |= {"allow_failure": False, "timeout": random.choice([0, 0, 100])}
        if earlier and random.random() < 0.25:
            read = node["annotations"]["reads"] = random.choice(earlier)
            node["params"]["seen"] = f"${{{{ nodes.{read}.output }}}}"
        for source in random.sample(earlier, min(len(earlier), random.randint(0, 3))):
            on = random.choice(["completed"] * 6 + ["failed", "rejected"])
            condition = random.choice(CONDITIONS)
            edges.append({"source": source, "target": node["id"], "on": on, "condition": condition})
        nodes.append(node)
    return {
        "nodes": random.sample(nodes, len(nodes)),
        "edges": edges,
        "fail_fast": random.random() < 0.2,
        "deadline": random.choice([0, 0, 0, 0, 60]),
    }


class Model:
    """Says what each node had to do, given how the nodes before it ended."""

    def __init__(self, graph, events):
        self.graph, self.events = graph, events
        self.nodes = {node["id"]: node for node in graph["nodes"]}
        self.last = {event.node_id: event for event in events}
        self.starts = Counter(e.node_id for e in events if e.HasField("node_started"))
        stops = [event for event in events if event.HasField("workflow_stopping")]
        self.stop = stops[0] if stops else None
        self.stops = stops

    def ending(self, name):
        if self.last[name].node_failed.error.reason == "REJECTED":
            return "rejected"
        return self.last[name].WhichOneof("kind").partition("_")[2]

    def has_edge(self, source, on):
        return any((edge["source"], edge["on"]) == (source, on) for edge in self.graph["edges"])

    def fatal(self, name):
        if self.ending(name) == "rejected":
            return not self.has_edge(name, "rejected")
        return (
            self.ending(name) in ("failed", "cancelled") and not self.nodes[name]["allow_failure"]
        )

    def void(self, name):
        """It was cancelled ahead of a turn that never came, and so stands for a skipped node."""
        early = self.ending(name) == "cancelled" and not self.starts[name]
        return early and self.nodes[name]["allow_failure"] and self.verdict(name) != "run"

    def sources(self, name):
        read = self.nodes[name]["annotations"]["reads"]
        return {e["source"] for e in self.graph["edges"] if e["target"] == name} | {read} - {None}

    def tainted(self, name):
        if self.void(name):
            return self.cut_by_failure(name)
        return self.fatal(name) or bool(self.last[name].node_skipped.failed_node)

    def cut_by_failure(self, name):
        node = self.nodes[name]
        if node["finally"] or node["join"] == "always":
            return False
        edges = [edge for edge in self.graph["edges"] if edge["target"] == name]
        if untaken := [edge["source"] for edge in edges if not self.matches(edge)]:
            return any(map(self.tainted, untaken))
        read = node["annotations"]["reads"]
        return node["join"] == "all" and bool(read) and self.tainted(read)

    def matches(self, edge):
        source = edge["source"]
        handled = self.has_edge(source, "failed")
        excused = self.ending(source) in ("failed", "cancelled") and not self.fatal(source)
        excused = excused and not self.void(source)
        return self.ending(source) == edge["on"] or (
            edge["on"] == "completed" and excused and not handled
        )

    def holds(self, edge):
        """True, False, or None if it cannot be evaluated."""
        last, condition = self.last[edge["source"]], edge["condition"]
        if condition is None:
            return True
        if "missing" in condition or not (
            last.node_completed.output_json or last.node_failed.output_json
        ):
            return None
        if self.nodes[edge["source"]]["type"] == "human":
            return None
        return self.nodes[edge["source"]]["params"]["flag"] != condition.startswith("not")

    def verdict(self, name):
        node = self.nodes[name]
        edges = [edge for edge in self.graph["edges"] if edge["target"] == name]
        join = "always" if node["finally"] else node["join"]
        matching = [edge for edge in edges if self.matches(edge)]
        read = node["annotations"]["reads"]
        expected = any(edge["source"] == read and edge["on"] != "completed" for edge in edges)
        starved = (
            read
            and not expected
            and (
                self.ending(read) in ("skipped", "rejected") or self.fatal(read) or self.void(read)
            )
        )
        if join == "all" and (len(matching) < len(edges) or starved):
            return "skip"
        if any(self.holds(edge) is None for edge in matching):
            return "error"
        taken = [edge for edge in matching if self.holds(edge)]
        cut = any(self.tainted(edge["source"]) for edge in edges if edge not in matching)
        joined = {"all": taken == edges, "any": not edges or (taken and not cut), "always": True}
        return "run" if joined[join] and not node["if"] else "skip"

    def doomed_at(self, name):
        """The sequence after which the node may not start."""
        spared = self.nodes[name]["finally"]
        return next(
            (e.sequence for e in self.stops if e.workflow_stopping.forced or not spared), 10**9
        )

    def check(self):
        for event in self.events:
            if event.HasField("node_started"):
                assert event.sequence < self.doomed_at(event.node_id)
        for name in self.nodes:
            if self.starts[name]:
                assert self.verdict(name) == "run", name
                self.check_attempts(name)
            elif self.ending(name) != "cancelled" and self.last[name].sequence < self.doomed_at(
                name
            ):
                assert (
                    self.verdict(name) == {"skipped": "skip", "failed": "error"}[self.ending(name)]
                )
            if self.ending(name) == "cancelled" and self.last[name].sequence < self.doomed_at(name):
                assert self.last[name].node_cancelled.message == "the node was cancelled"
        self.check_ending()

    def check_attempts(self, name):
        node, last = self.nodes[name], self.last[name]
        if self.ending(name) == "completed" and node["type"] == "work":
            assert last.attempt > node["params"]["failures"]
        if self.ending(name) == "failed":
            counted = sum(e.node_retrying.counted for e in self.events if e.node_id == name)
            assert node["type"] in ("work", "human") and counted == node["retry"]["count"]
        if node["type"] == "human" and self.ending(name) in ("completed", "rejected"):
            approved = node["params"]["auto_approve"] or node["params"]["flag"]
            assert approved == (self.ending(name) == "completed")

    def must_redo(self, named):
        """What a retry of this round resets."""
        horizon = self.stop.sequence if self.stop else 10**9
        redo = {*named, *filter(self.fatal, self.nodes)}
        redo |= {
            n
            for n in self.nodes
            if self.ending(n) == "cancelled" and self.last[n].sequence > horizon
        }
        return self.with_followers(redo)

    def may_redo(self):
        """What a retry may also reset, to ask again. The approvals' property test says when."""
        asked = (name for name, node in self.nodes.items() if node["type"] == "human")
        approved = (name for name in asked if self.ending(name) == "completed")
        return self.with_followers(
            {name for name in approved if not self.nodes[name]["params"]["auto_approve"]}
        )

    def with_followers(self, names):
        for _ in self.nodes:
            names |= {name for name in self.nodes if self.sources(name) & names}
        return names

    def check_ending(self):
        horizon = self.stop.sequence if self.stop else 10**9
        fatal = [name for name in self.nodes if self.fatal(name)]
        fatal = [name for name in fatal if self.last[name].sequence < horizon]
        fatal.sort(key=lambda name: self.last[name].sequence)
        if self.stop and self.stop.workflow_stopping.cancelled:
            assert self.ending("") == "cancelled"
        else:
            assert self.ending("") == ("failed" if fatal or self.stop else "completed")
            assert self.last[""].workflow_failed.failed_node == (fatal[0] if fatal else "")
        if fatal and self.graph["fail_fast"]:
            assert self.stop


def check_rounds(graph, events, retried_from):
    """After a retry, the run must look as if the nodes that were reset had never run."""
    counting, due_for_reset, named = [], set(), iter(retried_from)
    for event in events:
        if event.HasField("workflow_retried"):
            ended = Model(graph, counting)
            ended.check()
            due_for_reset, asked_again = ended.must_redo(next(named)), set()
            may_keep = ended.may_redo() - due_for_reset
            allowed = due_for_reset | ended.may_redo()
            counting = [e for e in counting if e.node_id]
        elif event.HasField("node_reset"):
            allowed.remove(event.node_id)
            due_for_reset |= ended.with_followers({event.node_id}) & allowed
            due_for_reset.discard(event.node_id)
            if ended.nodes[event.node_id]["type"] == "human":
                asked_again.add(event.node_id)
            counting = [e for e in counting if e.node_id != event.node_id]
        elif due_for_reset:
            # Completed work may be kept behind a question that is asked again. The approvals'
            # property test covers what follows, since the rounds no longer look like one run.
            kept = {name for name in may_keep if ended.ending(name) == "completed"}
            assert due_for_reset <= kept & ended.with_followers(asked_again)
            return
        else:
            counting.append(event)
    Model(graph, counting).check()
