"""Whatever an operator does, guarded work runs once for each approval, on the approved values."""

import contextlib
import itertools
import json
import re
from collections import Counter
from random import Random
from typing import NamedTuple

from dagwire_server.base.errors import RefusedError
from dagwire_server.core import commands
from dagwire_server.core.questions import is_rejected
from dagwire_server.core.transitions import COMPLETED, FAILED, RUN_ENDED, RUNNING
from tests.core.driver import Driver, human, sub_graph, work

GUARDED = re.compile(r"(?P<level>.*/|)(?:prepare|pay|report|added\d+|(?P<call>turn-\d+-call-\d+))")


def random_question(random):
    ask = human(timeout=random.choice([0, "1m"]))
    lenient = {"allow_failure": random.random() < 0.6, "timeout": random.choice([0, "1m"])}
    after_work = sub_graph("ask", work("look"), ask | {"depends_on": "look"}, **lenient)
    return random.choice(
        [
            ask,
            ask,
            ask | {"for_each": [1, 2]},
            ask | {"until": "iteration == 1"},
            after_work,
            sub_graph("ask", after_work, **lenient),
            sub_graph("ask", ask, for_each=[1, 2], **lenient),
        ]
    )


def random_run(random):
    def lenient():
        return {"allow_failure": random.random() < 0.4}

    reads = {name: f"${{{{ nodes.{name}.output }}}}" for name in ("amount", "prepare")}
    pay = work("pay", reads, depends_on="prepare", **lenient())
    tools = [{"type": "work", "approval": True}]
    agent = {"id": "pay", "type": "agent", "params": {"prompt": "Go.", "tools": tools}}
    chosen = random.choice([pay, pay, pay | {"for_each": [1, 2]}, agent])
    nodes = [
        work("amount", {"of": "${{ input.n }}"}, **lenient()),
        random_question(random),
        work("prepare", depends_on="ask", **lenient()),
        chosen,
        work("tidy", depends_on="pay", **{"finally": True}),
        work("report", depends_on="prepare" if chosen is agent else "pay"),
        work("decline"),
    ]
    edges = [{"source": "ask", "target": "decline", "on": "rejected"}] * random.randint(0, 1)
    body = {"nodes": nodes, "edges": edges, "fail_fast": random.random() < 0.2, "input": {"n": 0}}
    if random.random() < 0.6:
        return Driver.of(*body.pop("nodes"), **body, open=random.random() < 0.4)
    params = {"graph": body, "input": {"n": "${{ input.n }}"}}
    repeats = random.choice([{}, {"for_each": [1, 2]}, {"until": "iteration == 1"}])
    return Driver.of({"id": "all", "type": "graph", "params": params, **repeats}, input={"n": 0})


class Given(NamedTuple):
    """What stood when an approval was given."""

    prompt: str
    nodes: set
    outputs: dict


class World:
    """Every answer carries a ticket, and every result is unique, so each can be traced."""

    def __init__(self, random, counts):
        self.random, self.counts, self.numbers = random, counts, itertools.count()
        self.runs = [random_run(random)]
        self.given, self.uses, self.done, self.checked = {}, {}, set(), Counter()

    def step(self):
        run = self.random.choice(self.runs)
        if run.state.status in RUN_ENDED:
            acts = [self.retry] * 4 + [self.fork]
        else:
            acts = [self.answer, self.finish] * 8 + [self.cancel_node] * 2
            acts += [self.cancel_run, self.fork, self.extend, self.extend, self.wait, self.restart]
        with contextlib.suppress(RefusedError):
            (act := self.random.choice(acts))(run)
            self.counts[act.__name__] += 1
        for each in self.runs:
            for launch in each.launches[self.checked[each.id] :]:
                self.check(each, launch)
            self.checked[each.id] = len(each.launches)

    def some_top_nodes(self, run):
        nodes = [name for name in run.state.nodes if "/" not in name]
        return self.random.sample(nodes, self.random.randint(0, 1))

    def retry(self, run):
        failed = [node.id for node in run.state.nodes.values() if node.error]
        if failed and self.random.random() < 0.5:
            node_id = self.random.choice(failed)
            if "turn" not in node_id:
                run.retry(outputs={node_id: f"supplied-{next(self.numbers)}-"})
                self.counts["supplied"] += 1
        else:
            run.retry(*self.some_top_nodes(run))

    def fork(self, run):
        if len(self.runs) < 3:
            change = {"n": next(self.numbers)} if self.random.random() < 0.3 else {}
            self.runs.append(
                run.fork(*self.some_top_nodes(run), run_id=f"fork{len(self.runs)}", **change)
            )

    def extend(self, run):
        sources = [name for name in ("ask", "prepare") if name in run.state.nodes]
        run.extend(
            work(f"added{next(self.numbers)}", depends_on=sources[self.random.randint(0, 1) :])
        )

    def answer(self, run):
        for node_id in self.random.sample(sorted(run.asking), min(1, len(run.asking))):
            ticket, nodes = f"ticket-{next(self.numbers)}", run.state.nodes.values()
            outputs = {node.id: node.output for node in nodes if node.status == COMPLETED}
            self.given[ticket] = Given(run.prompts[node_id], {*run.state.nodes}, outputs)
            run.answer(node_id, approved=self.random.random() < 0.8, data={"ticket": ticket})

    def finish(self, run):
        running = [name for name in run.running if name in run.state.nodes]
        running = [name for name in running if run.state.nodes[name].status == RUNNING]
        for node_id in self.random.sample(running, min(1, len(running))):
            launch, output = run.running[node_id], next(self.numbers)
            if self.random.random() < 0.3:
                run.finish(node_id, reason=self.random.choice(["BROKEN", "REJECTED"]))
                continue
            if run.state.nodes[node_id].type == "ai":
                call = {"id": "c", "name": "work", "arguments": {"n": output}}
                output = {"text": "", "tool_calls": [call] * node_id.endswith("turn-0")}
            self.done.add((node_id, launch.key))
            run.finish(node_id, output)

    def cancel_node(self, run):
        run.send(commands.CancelNode(self.random.choice([*run.state.nodes])))

    def cancel_run(self, run):
        run.send(commands.CancelRun())

    def wait(self, run):
        run.wait(61)

    def restart(self, run):
        run.restart()

    def check(self, run, launch):
        nodes = run.state.nodes
        guarded = GUARDED.fullmatch(re.sub(r"(?<=pay)/\d+$", "", launch.node_id))
        if not guarded:
            return
        question = f"{launch.node_id}-approval" if guarded["call"] else f"{guarded['level']}ask"
        assert nodes[question].status == COMPLETED, "it ran without an approval"
        for item in map(nodes.get, nodes[question].children or ()):
            assert item.status == COMPLETED or (item.status == FAILED and is_rejected(item))
        params, tickets = (
            launch.params_json.decode(),
            re.findall(r"ticket-\d+", nodes[question].output),
        )
        for ticket in tickets:
            use = self.uses.setdefault((ticket, launch.node_id), (launch.key, params))
            assert use == (launch.key, params), "one approval paid for other work"
        assert (launch.node_id, launch.key) not in self.done, "it ran again after it had completed"

        last = self.given[max(tickets, key=[*self.given].index)]
        assert launch.node_id.partition("/")[0] in last.nodes, "it was added after the answer"
        for supplied in re.findall(r"supplied-\d+-", params):
            assert any(supplied in self.given[each].prompt for each in tickets), "nobody saw it"
        seen, values = last.outputs.get(f"{guarded['level']}amount"), json.loads(params)
        if seen and "amount" in values:
            assert values["amount"] == json.loads(seen), "its value changed after the answer"
        if guarded["call"]:
            assert values["ticket"] in tickets
        self.counts["call" if guarded["call"] else "guarded"] += 1


def test_guarded_work_runs_at_most_once_for_each_approval_with_the_approved_values():
    counts = Counter()
    for seed in range(250):
        world = World(Random(seed), counts)
        try:
            for _ in range(120):
                world.step()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    exercised = ("guarded", "call", "retry", "supplied", "fork", "extend", "cancel_node")
    assert all(counts[name] > 100 for name in exercised), counts
