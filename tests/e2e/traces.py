"""Reading Chrome traces, and what must hold of every one."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

PROFILE = "--profiling.enable_profiling"


@dataclass
class Span:
    name: str
    categories: set[str]
    track: str
    begin: int  # in nanoseconds
    end: int
    args: dict


def read_trace(dump_folder: Path, step: int, rank: int = 0) -> list[Span]:
    path = dump_folder / "profile_traces" / f"iteration_{step}" / f"rank{rank}_trace.json"
    events = json.loads(path.read_text())["traceEvents"]
    assert {event["pid"] for event in events} == {rank}
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    return [
        Span(
            event["name"],
            set(event["cat"].split(",")),
            tracks[event["tid"]],
            round(1000 * event["ts"]),
            round(1000 * (event["ts"] + event["dur"])),
            event["args"],
        )
        for event in events
        if event["ph"] == "X"
    ]


def having(spans: list[Span], *categories: str) -> list[Span]:
    return [span for span in spans if span.categories.issuperset(categories)]


def runs_in(spans: list[Span]) -> list[tuple[Span, list[Span]]]:
    """Each run of a program, with its tasks."""
    runs = []
    for span in spans:
        if "program" in span.categories:
            runs.append((span, []))
        elif "task" in span.args:
            runs[-1][1].append(span)
    return runs


def dumped_waits(dump_folder: Path, pipeline_rank: int = 0) -> dict[str, list[list[int]]]:
    """From debug.dump_programs: by program and task, the tasks that it waits for."""
    text = (dump_folder / "programs" / f"pipeline_rank_{pipeline_rank}.txt").read_text()
    return {
        name: [[int(task) for task in re.findall(r" after (\d+)", line)] for line in lines.splitlines()]
        for name, lines in re.findall(r"^program (\w+):.*\n((?:.+\n)*)", text, re.MULTILINE)
    }


def check_trace(spans: list[Span], waits: dict[str, list[list[int]]], slack: int = 1) -> None:
    """`slack` is the nanoseconds by which two tracks may disagree."""
    enclosing = defaultdict(list)
    for span in spans:
        assert 0 <= span.begin <= span.end, span
        stack = enclosing[span.track]
        while stack and stack[-1].end <= span.begin:
            stack.pop()
        assert not stack or stack[-1].begin <= span.begin <= span.end <= stack[-1].end, (stack[-1], span)
        assert not stack or "task" not in stack[-1].args, "two tasks of one stream overlap"
        stack.append(span)
    for program, tasks in runs_in(spans):
        if not program.args["detailed"]:
            assert not tasks
            continue
        assert [task.args["task"] for task in tasks] == list(range(len(waits[program.name])))
        for task, earlier in zip(tasks, waits[program.name], strict=True):
            assert program.begin <= task.begin <= task.end <= program.end + slack
            assert all(tasks[index].end <= task.begin + slack for index in earlier)
