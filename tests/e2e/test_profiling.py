"""Traces and memory snapshots."""

import itertools
import json
import math
import re
from collections import Counter

import pytest

from tests.e2e.harness import GLOBAL_BATCH, SEQ_LEN, STEPS, Workspace
from tests.e2e.running import REFUSED
from tests.e2e.traces import PROFILE, check_trace, dumped_waits, having, read_trace, runs_in

SNAPSHOT = "--profiling.enable_memory_snapshot"
DUMP = "--debug.dump_programs"
RANKS = 4
FSDP_AND_TP = (
    "--parallelism.tensor_parallel_degree=2",
    f"--training.batch_size={GLOBAL_BATCH // 2}",
    "--training.mixed_precision_param=bfloat16",
    "--float8.enable_float8_linear",
    "--float8.enable_fsdp_float8_all_gather",
)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A job with everything on, and its dump folder."""
    workspace = Workspace(tmp_path_factory.mktemp("watched"))
    flags = (PROFILE, "--profiling.profile_freq=3", SNAPSHOT, DUMP, "--metrics.enable_tensorboard")
    return workspace.train(RANKS, *FSDP_AND_TP, *flags), workspace.folder / "run-0"


def steps_in(spans):
    return [span.args["step"] for span in having(spans, "step")]


def test_watching_changes_no_bit_and_leaves_nothing_when_off(workspace, watched):
    plain = workspace.train(RANKS, *FSDP_AND_TP)
    for key in ("loss", "grad_norm", "peak_memory_bytes", "comm_calls"):
        assert plain.column(key) == watched[0].column(key)
    left = {path.name for path in (workspace.folder / "run-0").iterdir()}
    assert left == {"metrics.jsonl", "run.json", "checkpoint", ".run-lock"}


def test_every_rank_traces_every_task_in_a_possible_order(watched):
    _, folder = watched
    assert {path.name for path in (folder / "profile_traces").iterdir()} == {"iteration_3", "iteration_6"}
    for step, rank in itertools.product((3, 6), range(RANKS)):
        spans = read_trace(folder, step, rank)
        assert steps_in(spans) == [step]
        assert [program.name for program, _ in runs_in(spans)] == ["round", "update"]
        assert {"host", "steps", "compute", "gather", "reduce", "tensor", "world"} == {s.track for s in spans}
        check_trace(spans, dumped_waits(folder))
        load, enqueue, wait = having(spans, "host")[-3:]  # it may have waited for data first
        assert (load.name, enqueue.name, wait.name) == ("load batch", "enqueue step", "wait for step")
        assert enqueue.begin <= having(spans, "step")[0].begin


def test_a_traces_collectives_are_those_of_the_metrics(watched):
    job, folder = watched
    passed = Counter()
    for span in having(read_trace(folder, 3), "collective"):
        assert span.track != "compute"
        passed[span.name.removeprefix("float8_")] += span.args["input_bytes"]
    assert passed == Counter(job.metrics[2]["comm_bytes"])


def test_float8_work_is_named_and_has_shapes(watched):
    spans = read_trace(watched[1], 3)
    products = having(spans, "matmul", "float8")
    assert {span.name for span in products} == {"float8_matmul"}
    assert len(products) >= 2 * 7 * 3  # layers, linears, and products of each
    for span in products:
        m, n, k = (span.args[size] for size in "mnk")
        assert re.match(rf"e\dm\d\[{m},{k}\] e\dm\d\[{n},{k}\]", span.args["inputs"])
        assert span.args["outputs"].endswith(f"[{m},{n}]")
        assert span.args["TFLOP/s"] == pytest.approx(2e-3 * m * n * k / (span.end - span.begin), rel=0.01)
    assert {span.name for span in having(spans, "collective", "float8")} == {"float8_all_gather"}
    assert not having(spans, "compiled")


def test_the_last_line_claims_no_more_speed_than_its_step_had(watched):
    job, folder = watched
    for step in (3, STEPS):
        (span,) = having(read_trace(folder, step), "step")
        fastest = 1e9 * GLOBAL_BATCH * SEQ_LEN / (span.end - span.begin)
        assert job.metrics[step - 1]["tokens_per_second"] <= fastest + 0.1  # a line has one decimal


def test_compiled_regions_are_marked(workspace):
    workspace.train(
        1, PROFILE, "--profiling.profile_freq=6", "--training.compile", "--compile.components=model"
    )
    spans = read_trace(workspace.folder / "run-0", 6)
    regions = {span.name for span in having(spans, "region", "compiled")}
    assert {"layers.0 F0 (compiled)", "layers.1 B0 (compiled)"} <= regions
    assert "tok_embeddings F0" in {span.name for span in having(spans, "region")}
    assert all(span.name.startswith("compiled ") for span in having(spans, "rows", "compiled"))


def test_traces_that_touch_share_no_step_and_the_last_may_be_short(workspace):
    cycle = ("--profiling.profile_freq=2", "--profiling.profiler_active=2", "--training.steps=5")
    validation = ("enable", "dataset_path=corpus.jsonl", f"seq_len={SEQ_LEN}", "freq=3", "steps=1")
    workspace.train(1, PROFILE, DUMP, *cycle, *(f"--validation.{option}" for option in validation))
    folder = workspace.folder / "run-0"
    for last, steps in {2: [1, 2], 4: [3, 4], 5: [5]}.items():
        spans = read_trace(folder, last)
        assert steps_in(spans) == steps
        assert [run.name for run, _ in runs_in(spans)] == ["round", "update"] * len(steps)
        check_trace(spans, dumped_waits(folder))


def test_a_pipeline_that_accumulates_details_only_its_first_rounds(workspace):
    flags = ("--parallelism.pipeline_parallel_degree=2", "--training.batch_size=2", "--training.steps=1")
    workspace.train(2, PROFILE, DUMP, "--profiling.profile_freq=1", "--training.global_batch_size=24", *flags)
    folder = workspace.folder / "run-0"
    for rank in range(2):
        spans = read_trace(folder, 1, rank)
        check_trace(spans, dumped_waits(folder, rank))
        assert [run.args["detailed"] for run, _ in runs_in(spans)] == [True] * 9 + [False] * 2 + [True] * 2
        assert {span.track for span in spans if span.name == "exchange"} == {"pipeline"}


def test_a_cycle_that_cannot_work_is_reported(workspace):
    assert "No step will be traced" in workspace.train(1, PROFILE).log
    result = workspace.launch(1, PROFILE, "--profiling.profiler_active=11")
    assert result.returncode == REFUSED
    assert "profiling.profiler_active is 11" in result.stderr


def test_a_trace_that_cannot_be_written_does_not_end_the_run(workspace):
    traces = workspace.folder / "run-0" / "profile_traces"
    traces.mkdir(parents=True)
    (traces / "iteration_3").touch()
    assert re.search("warning: .*iteration_3", workspace.train(1, PROFILE, "--profiling.profile_freq=3").log)
    assert steps_in(read_trace(traces.parent, 6)) == [6]


def test_the_snapshot_names_every_byte_that_a_step_touches(watched):
    job, folder = watched
    (path,) = (folder / "memory_snapshot").iterdir()
    snapshot = json.loads(path.read_text())
    assert snapshot["state_bytes"] + snapshot["scratch_bytes"] <= job.metrics[0]["peak_memory_bytes"]
    state = {array["name"]: array for array in snapshot["state"]}
    assert state["layers.1.attention.wq.weight.exp_avg"]["kind"] == "optimizer_state"
    assert state["layers.1.attention.wq.weight"]["bytes"] == 4 * 64 * 64 // RANKS
    buffers = {buffer["name"]: buffer for buffer in snapshot["programs"][0]["buffers"]}
    assert buffers["layers.1.attention.wq.weight, gathered"]["bytes"] == 64 * 64 // 2
    assert buffers["layers.1.attention.wq.weight, whole gradient"]["kind"] == "gradients"

    dump = (folder / "programs" / "pipeline_rank_0.txt").read_text()
    for program in snapshot["programs"]:
        lines = re.search(rf"^program {program['name']}:.*\n((?:.+\n)*)", dump, re.MULTILINE)[1].splitlines()
        assert len(lines) == program["tasks"]
        for task, line in enumerate(lines):
            alive = [b for b in program["buffers"] if b["first_task"] <= task <= b["last_task"]]
            ranges = sorted((buffer["offset"], buffer["offset"] + buffer["bytes"]) for buffer in alive)
            assert all(end <= begin for (_, end), (begin, _) in itertools.pairwise(ranges))
            for offset, size in re.findall(r"scratch\[(\d+)\+(\d+)\]", line):
                assert any(begin <= int(offset) and int(offset) + int(size) <= end for begin, end in ranges)


def test_a_job_that_does_not_fit_still_gets_its_snapshot(workspace):
    result = workspace.launch(1, SNAPSHOT, "--job.dump_folder=run", "--model.ffn_dim=1000000000")
    assert result.returncode == REFUSED
    snapshot = json.loads((workspace.folder / "run/memory_snapshot/rank0_memory_snapshot.json").read_text())
    assert math.log10(snapshot["state_bytes"]) > 12
