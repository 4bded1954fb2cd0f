"""Jobs that a test interferes with while they run."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

from tests.e2e.harness import LAUNCHER
from tests.processes import descendants, finish, live_processes, started, wait_until

CRASHED, REFUSED, STOPPED = 1, 2, 3
ENDLESS = ["--job.dump_folder=run", "--training.steps=1000000", "--training.batch_size=1"]
SAVE = "--checkpoint.enable_checkpoint"
TIMEOUT = "--comm.train_timeout_seconds=4"


class Running:
    """A job that goes on until something happens to it."""

    def __init__(self, process, ranks: int, folder: Path):
        self.ranks = ranks
        self.process = process
        self.dump = folder / "run"
        self.family: set[int] = set()
        self.reach(3)

    def metrics(self) -> list[dict]:
        path = self.dump / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def reach(self, lines: int) -> None:
        wait_until(lambda: len(self.metrics()) >= lines, during=self.process)
        self.family |= descendants(self.process.pid).keys()

    def named(self, name: str) -> list[int]:
        return [pid for pid, other in descendants(self.process.pid).items() if other == name]

    def signal_rank(self, rank: int, number: signal.Signals) -> None:
        marks = {f"PMIX_RANK={rank}".encode(), f"PMI_RANK={rank}".encode()}
        for pid in self.named("titan"):
            if marks & set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
                os.kill(pid, number)

    def end(self):
        result = finish(self.process)
        wait_until(lambda: not self.family & live_processes().keys())
        return result

    def saved(self) -> list[int]:
        return sorted(
            int(path.name.removeprefix("step-")) for path in self.dump.glob("checkpoint/step-*[0-9]")
        )

    def trace(self, rank: int) -> list[dict]:
        lines = (self.dump / "comm_traces" / f"rank_{rank}.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines[1:]]


@contextlib.contextmanager
def running(workspace, ranks, *flags, command=(LAUNCHER,), **variables):
    """As from a terminal, the launcher leads a process group."""
    variables = workspace.variables | {"NGPU": ranks, "CONFIG_FILE": "job.toml"} | variables
    with started("setsid", *command, *ENDLESS, *flags, cwd=workspace.folder, **variables) as process:
        yield Running(process, ranks, workspace.folder)


def errors_in(log: str) -> list[str]:
    return re.findall(r"^\[rank\d+\] \S+ \S+ error: (.*)", log, re.MULTILINE)


def check_frozen_rank_is_named(job: Running, rank: int) -> None:
    job.signal_rank(rank, signal.SIGSTOP)
    result = job.end()
    assert result.returncode == CRASHED
    timeout, verdict = errors_in(result.stderr)
    assert re.search("timeout|timed out", timeout)
    assert re.findall(r"rank (\d+) on \S+ never arrived", result.stderr) == [str(rank)]

    # Each rank's collectives finish in order, up to the one that it is stuck in.
    traces = {other: job.trace(other) for other in range(job.ranks) if other != rank}
    for calls in traces.values():
        for channel in {call["channel"] for call in calls}:
            states = "".join(call["state"][0] for call in calls if call["channel"] == channel)
            assert re.fullmatch("f+a?e*", states)

    if "never arrived at meeting" in verdict:  # it froze between two steps
        return
    named = re.search(r"at (\w+) #(\d+) of the (\w+) channel .*?, where ranks? (\d+)", verdict)
    kind, sequence, channel, waiting = named.groups()
    (stuck,) = (c for c in traces[int(waiting)] if (c["channel"], c["state"]) == (channel, "arrived"))
    assert (stuck["sequence"], stuck["collective"].split()[0]) == (int(sequence), kind)
