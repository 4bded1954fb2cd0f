"""The layout never changes the experiment, and an optimisation never changes the numbers."""

import numpy as np
import pytest

from tests.e2e.harness import GLOBAL_BATCH

BFLOAT16 = "--training.mixed_precision_param=bfloat16"
FLOAT8 = "--float8.enable_float8_linear"
NO_GATHER = "--float8.enable_fsdp_float8_all_gather=false"
NO_PRECOMPUTE = "--float8.precompute_float8_dynamic_scale_for_fsdp=false"
ACCUMULATE = ["--training.batch_size=1", f"--training.global_batch_size={GLOBAL_BATCH}"]


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [(2, []), (3, []), (1, ACCUMULATE), (2, ACCUMULATE), (2, ["--training.compile"])],
    ids=["2 ranks", "3 ranks", "accumulation", "2 ranks and accumulation", "2 ranks compiled"],
)
def test_the_curve_is_that_of_one_rank(workspace, baseline, ranks, flags):
    job = workspace.train(ranks, *flags)
    np.testing.assert_allclose(job.column("loss"), baseline.column("loss"), rtol=0, atol=2e-5)
    np.testing.assert_allclose(job.column("grad_norm"), baseline.column("grad_norm"), rtol=1e-4)
    assert job.column("lr") == baseline.column("lr")


@pytest.mark.parametrize("tokens", [1, 31])
def test_async_tp_cuts_nothing_where_only_single_tokens_would_divide(workspace, tokens):
    sizes = ("--training.batch_size=1", f"--training.seq_len={2 * tokens}")
    flags = ("--parallelism.tensor_parallel_degree=2", *sizes)
    job = workspace.train(2, *flags, "--parallelism.enable_async_tensor_parallel")
    assert f"no effect, since no small count of pieces divides a rank's {tokens} tokens" in job.log
    assert job.curve == workspace.train(2, *flags, "--training.compile").curve


def test_a_rerun_repeats_every_bit_whichever_way_the_bytes_travel(workspace):
    flags = [BFLOAT16, FLOAT8, "--training.compile"]
    first = workspace.train(3, *flags)
    assert workspace.train(3, *flags).curve == first.curve
    assert workspace.train(3, *flags, TITAN_MPI_SHARED_MEMORY=0).curve == first.curve


def test_the_seed_matters(workspace, baseline):
    assert workspace.train(1, "--debug.seed=1").curve[0] != baseline.curve[0]


def test_recomputation_changes_no_bit(workspace):
    none, *others = (
        workspace.train(2, BFLOAT16, FLOAT8, f"--activation_checkpoint.mode={mode}", *more).curve
        for mode, *more in [
            ["none"],
            ["full"],
            ["selective", "--activation_checkpoint.selective_ac_option=op"],
            ["auto"],
            ["memory_budget", "--activation_checkpoint.memory_budget=0.4"],
        ]
    )
    assert others == [none] * 4


def test_float8_all_gather_and_precompute_change_no_bit(workspace):
    bfloat16, plain, gathered, precomputed = (
        workspace.train(3, BFLOAT16, *flags)
        for flags in [[], [FLOAT8, NO_GATHER], [FLOAT8, NO_PRECOMPUTE], [FLOAT8]]
    )
    assert plain.curve != bfloat16.curve
    assert gathered.curve == plain.curve
    assert precomputed.curve == plain.curve

    def last(job, table, collective):
        return job.metrics[-1][table][collective]

    assert last(gathered, "comm_bytes", "all_gather") < 0.7 * last(plain, "comm_bytes", "all_gather")
    assert last(precomputed, "comm_calls", "all_reduce") < last(gathered, "comm_calls", "all_reduce")
