import asyncio
import json

from dagwire.execution.executor import LocalExecutor
from dagwire.execution.reports import AttemptEnded, AttemptStreamed, Job
from dagwire_server.base.limits import MIB, Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import builtin_registry


async def test_a_command_keeps_pace_with_the_store_and_reserves_nothing_meanwhile(tmp_path):
    (tmp_path / "text").write_text(text := "0123456789abcdef" * (9 * MIB // 16))
    limits, memory = Limits(), MemoryBudget(1024 * MIB)
    registry = builtin_registry(Policy(workspace=tmp_path, allow_shell=True), limits, memory=memory)
    ended, streamed, commits, reserved = asyncio.Future(), [], [0], set()

    def report(event):
        if isinstance(event, AttemptStreamed):
            streamed.append(event.text)
            commits[-1] += len(event.text)
        elif isinstance(event, AttemptEnded):
            ended.set_result(event)

    async def committed(_run_id):
        for _ in range(100):  # A pipe that was still being read would give a chunk in each pass.
            await asyncio.sleep(0)
        commits.append(0)
        reserved.add(memory.reserved)

    params = json.dumps({"command": "cat", "args": ["text"]}).encode()
    job = Job("n", 1, "shell", params, dict, 0, False, "", False)
    LocalExecutor(registry, limits, committed=committed).launch("run", job, report)
    try:
        assert json.loads((await ended).output_json)["stdout"] == "".join(streamed) == text
    finally:
        await registry.resources.aclose()
    assert max(commits) < 3 * MIB and reserved == {0}
