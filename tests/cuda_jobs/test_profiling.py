"""Device times and NVTX ranges, on the stand-ins."""

import pytest

from tests.cuda_jobs.conftest import STAND_INS
from tests.cuda_jobs.test_jobs import FLOAT8_GRAPHS
from tests.e2e.traces import PROFILE, check_trace, dumped_waits, having, read_trace, runs_in

NVTX_TOOL = STAND_INS / "lib" / "libnvtx_tool.so"
SLACK_NANOSECONDS = 2000  # CUDA's times are floats, and a step on the stand-ins may take seconds


def test_a_replay_is_traced_as_one_and_keeps_its_bits(host):
    """Step 2 is traced before any plain replay, and step 4 after one."""
    job = (*FLOAT8_GRAPHS, "--training.steps=5")
    plain = host.train(*job)
    assert plain.calls[0]["timestamps"] == 1 + 5  # only the end of each step
    traced = host.train(*job, PROFILE, "--profiling.profile_freq=2", "--debug.dump_programs", STAND_IN_SEED=2)
    assert traced.curve == plain.curve
    assert traced.calls[0]["graph_launches"] == plain.calls[0]["graph_launches"]
    folder = host.workspace.folder / "run-1"
    for step, rank in ((2, 0), (4, 1)):
        spans = read_trace(folder, step, rank)
        check_trace(spans, dumped_waits(folder), SLACK_NANOSECONDS)
        assert [run.args["cuda_graph"] for run, _ in runs_in(spans)] == [True, True]
        assert having(spans, "matmul", "float8")
        assert having(spans, "region", "compiled")


def test_a_step_without_graphs_is_traced_and_has_nested_ranges(host):
    if not NVTX_TOOL.exists():
        pytest.skip("this toolkit has no NVTX")
    job = (*FLOAT8_GRAPHS, "--compile.backend=inductor", "--training.steps=2", "--job.dump_folder=run")
    tool = {"NVTX_INJECTION64_PATH": NVTX_TOOL}
    assert "nvtx" not in host.launch(*job, **tool).stdout
    result = host.launch(*job, PROFILE, "--profiling.profile_freq=2", "--debug.dump_programs", **tool)
    assert result.returncode == 0, result.stderr

    folder = host.workspace.folder / "run"
    spans = read_trace(folder, 2)
    check_trace(spans, dumped_waits(folder), SLACK_NANOSECONDS)
    assert [run.args["cuda_graph"] for run, _ in runs_in(spans)] == [False, False]

    lines = [line.split(maxsplit=3)[1:] for line in result.stdout.splitlines()]  # of both ranks
    paths, stack = set(), []
    for _, action, *name in (line for line in lines if line[0] == lines[0][0]):
        stack.append(*name) if action == "push" else stack.pop()
        paths.add(tuple(stack))
    assert stack == []
    for step in (1, 2):
        assert (f"enqueue step {step}", "round", "layers.1 B0") in paths
        assert (f"enqueue step {step}", "update", "optimizer") in paths
