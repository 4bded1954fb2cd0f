"""What metrics.jsonl and the log say."""

import math
from statistics import mean

import pytest

from tests.e2e.harness import STEPS, TITAN, read_metrics
from tests.processes import run

COLLECTIVES = {"all_gather", "reduce_scatter", "all_reduce", "send", "all_to_all"}


def test_each_step_has_every_key(baseline):
    assert baseline.column("step") == list(range(1, STEPS + 1))
    for row in baseline.metrics:
        for key in ("loss", "grad_norm", "lr", "tokens_per_second", "peak_memory_bytes"):
            assert 0 < row[key] < math.inf, key
        assert row["comm_bytes"] == row["comm_calls"] == dict.fromkeys(COLLECTIVES, 0)


def test_the_rate_warms_up_and_then_decays_linearly(baseline):
    factors = [1 / 3, 2 / 3, 1, 3 / 4, 2 / 4, 1 / 4]
    assert baseline.column("lr") == pytest.approx([3e-3 * factor for factor in factors], rel=1e-6)


def test_the_loss_is_the_mean_since_the_last_line(workspace, baseline):
    job = workspace.train(1, "--metrics.log_freq=3")
    steps, losses = job.column("step"), baseline.column("loss")
    assert steps in ([3, 6], [1, 3, 6])
    expected = [mean(losses[start:end]) for start, end in zip([0, *steps], steps, strict=False)]
    assert job.column("loss") == pytest.approx(expected, rel=1e-6)
    assert job.metrics[-1]["grad_norm"] == baseline.metrics[-1]["grad_norm"]


def test_a_full_disk_leaves_no_torn_line(workspace):
    limit = 50_000_000  # above what MPI needs
    flags = ("--job.config_file=job.toml", "--job.dump_folder=run", "--checkpoint.enable_checkpoint")
    train = (TITAN, "train", *flags)
    run(*train, "--training.steps=1", cwd=workspace.folder, **workspace.variables)
    path = workspace.folder / "run" / "metrics.jsonl"
    path.write_text(path.read_text().rjust(limit - 500))
    result = run("prlimit", f"--fsize={limit}", *train, cwd=workspace.folder, **workspace.variables)
    assert (result.returncode, f"could not write step {STEPS}" in result.stderr) == (0, True)
    assert [line["step"] for line in read_metrics(path.parent)] == [1, 2]


def test_the_gradient_norm_is_taken_before_clipping(workspace, baseline):
    clipped = workspace.train(1, "--training.max_norm=1e-9")
    assert clipped.curve[0] == baseline.curve[0]
    assert clipped.curve[1] != baseline.curve[1]


def test_sharding_is_visible_in_traffic_and_memory(workspace):
    vocabulary, dim, kv_dim, ffn_dim, layers = 320, 64, 32, 112, 2
    block = 2 * dim * dim + 2 * dim * kv_dim + 3 * dim * ffn_dim + 2 * dim
    parameter_bytes = 4 * (layers * block + 2 * vocabulary * dim + dim)
    whole, sharded = (workspace.train(n, f"--model.vocab_size={vocabulary}").metrics[-1] for n in (1, 2))
    assert sharded["comm_bytes"]["reduce_scatter"] == parameter_bytes
    # Each rank passes in its half, for the forward pass and at most once more for the backward pass.
    assert parameter_bytes / 2 <= sharded["comm_bytes"]["all_gather"] <= parameter_bytes
    assert sharded["comm_calls"]["reduce_scatter"] <= layers + 2
    assert whole["peak_memory_bytes"] > 4 * parameter_bytes  # weights, gradients and two moments
    assert sharded["peak_memory_bytes"] < whole["peak_memory_bytes"]


@pytest.mark.parametrize(("log_rank", "speakers"), [(None, {0}), ("1", {1}), ("0,2", {0, 2})])
def test_log_rank_chooses_who_speaks(workspace, log_rank, speakers):
    log = workspace.train(3, LOG_RANK=log_rank).log
    assert {rank for rank in range(3) if f"[rank{rank}]" in log} == speakers
