"""Whole jobs on the stand-ins, against the CPU backend."""

import re

import pytest

COMPILE = "--training.compile"
GRAPHS = (COMPILE, "--compile.backend=cudagraphs")
BF16 = "--training.mixed_precision_param=bfloat16"
FLOAT8 = ("--float8.enable_float8_linear",)


# Relative. The backends add in different orders, and a narrow type turns that into whole steps of rounding.
FLOAT32_ERROR = 1e-5
NARROW_ERROR = 5e-4

# Forward, backward and update, with float8 under FSDP. Lower it when fusion improves.
MOST_LAUNCHES_PER_BLOCK = 123

# Each new shape costs half a minute of compiling, so the tests share these.
EAGER = (3,)
COMPILED = (1, COMPILE, BF16, "--training.document_masking")
FLOAT8_GRAPHS = (2, *GRAPHS, BF16, *FLOAT8)
SPLIT = (*GRAPHS, BF16, "--training.batch_size=2")
PIPELINE = (
    4,
    *SPLIT,
    "--parallelism.pipeline_parallel_degree=2",
    "--parallelism.tensor_parallel_degree=2",
    "--parallelism.enable_async_tensor_parallel",
)
FLOAT8_2D = (4, *SPLIT, *FLOAT8, "--parallelism.tensor_parallel_degree=2")
CONTEXT = (2, *SPLIT, "--parallelism.context_parallel_degree=2", "--training.document_masking")
# Between them, all that the other families add: a window, biases, GELU, positions and the norm of each head.
WINDOW = (*CONTEXT, "--model.name=qwen3", "--model.sliding_window=5")
GPT2 = (1, COMPILE, BF16, "--model.name=gpt2", "--model.n_kv_heads=4")


@pytest.mark.parametrize(
    ("job", "error"),
    [
        (EAGER, FLOAT32_ERROR),
        *(
            (job, NARROW_ERROR)
            for job in (COMPILED, FLOAT8_GRAPHS, FLOAT8_2D, PIPELINE, CONTEXT, WINDOW, GPT2)
        ),
    ],
    ids=["eager", "compiled", "float8_graphs", "float8_2d", "pipeline", "context", "window", "gpt2"],
)
def test_the_curve_is_the_cpus(host, job, error):
    steps = "--training.steps=4"
    actual = host.train(*job, steps)
    expected = host.workspace.train(*job, steps, "--compile.backend=aot_eager")
    for column in ("loss", "grad_norm"):
        assert actual.column(column) == pytest.approx(expected.column(column), rel=error)


def test_the_options_for_speed_on_a_blackwell_follow_the_cpus_curve(host):
    options = ("--float8.include_output", "--training.mixed_precision_reduce=bfloat16")
    job = (*FLOAT8_GRAPHS, *options, "--training.global_batch_size=18", "--training.steps=3")
    actual = host.train(*job, STAND_IN_CAPABILITY=100)
    expected = host.workspace.train(*job, "--compile.backend=aot_eager")
    assert "transposed weights" in expected.log
    assert "transposed weights" not in actual.log
    for column in ("loss", "grad_norm"):
        assert actual.column(column) == pytest.approx(expected.column(column), rel=NARROW_ERROR)


def test_neither_graphs_nor_the_order_of_streams_change_a_bit(host):
    job = (*FLOAT8_GRAPHS, "--training.steps=3")
    expected = host.train(*job).curve
    for seed in (2, 3):
        assert host.train(*job, "--compile.backend=inductor", STAND_IN_SEED=seed).curve == expected


def test_muon_in_bfloat16_follows_the_cpu_and_offloading_changes_no_bit(host):
    lean = ("--optimizer.name=Muon", "--training.dtype=bfloat16", "--training.global_batch_size=12")
    job = (*FLOAT8_GRAPHS, *lean, "--training.steps=3", "--training.max_norm=inf")
    job = (*job, "--optimizer.early_step_in_backward")
    actual = host.train(*job)
    expected = host.workspace.train(*job, "--compile.backend=aot_eager")
    for column in ("loss", "grad_norm"):
        assert actual.column(column) == pytest.approx(expected.column(column), rel=NARROW_ERROR)
    offloaded = host.train(
        *job, "--training.enable_cpu_offload", "--activation_checkpoint.offload", STAND_IN_SEED=2
    )
    assert re.search(r"Offloaded to the host: \S+KiB of state and \S+KiB of activations", offloaded.log)
    assert offloaded.curve == actual.curve


EXPERTS = (
    "--model.name=mixtral",
    "--parallelism.expert_parallel_degree=2",
    "--parallelism.expert_capacity_factor=1",
)


def test_experts_follow_the_cpu_through_graphs_and_a_repeated_step(host):
    job = (2, *GRAPHS, *EXPERTS, "--training.steps=4")
    actual = host.train(*job)
    expected = host.workspace.train(*job, "--compile.backend=aot_eager")
    assert any(actual.column("repeated_steps"))
    for column in ("loss", "grad_norm", "aux_loss"):
        assert actual.column(column) == pytest.approx(expected.column(column), rel=FLOAT32_ERROR)


# In a narrow type the CPU's attention rounds differently, which sends a few tokens to other experts.
def test_experts_in_float8_give_one_curve_with_cublas_and_without(host):
    job = (*FLOAT8_GRAPHS, *EXPERTS, "--training.steps=3")
    recent, old = (host.train(*job, STAND_IN_CUBLAS_VERSION=version) for version in (130400, 130100))
    assert "without tensor cores" not in recent.log
    assert "need cuBLAS 13.3" in old.log
    for column in ("loss", "grad_norm", "aux_loss"):
        assert recent.column(column) == pytest.approx(old.column(column), rel=NARROW_ERROR)


def test_every_rank_recomputes_when_one_lacks_room_and_no_bit_changes(host):
    job = (*EAGER, "--training.steps=2", "--activation_checkpoint.mode=auto")
    roomy = host.train(*job)
    wrapper = host.titan.with_name("rank_2_has_little_memory")
    wrapper.write_text(
        '#!/bin/sh\n[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 2 ] || export STAND_IN_MEMORY_MIB=3000\n'
        f'exec {host.titan} "$@"\n'
    )
    wrapper.chmod(0o755)
    host.titan = wrapper
    tight = host.train(*job)
    assert "Recomputation: none; keeping gathered weights" in roomy.log
    assert "blocks in full" in tight.log
    assert tight.curve == roomy.curve


def calls_per_step(host, *job):
    """What the first rank's third step adds. The first run fills the kernel cache."""
    _, before, after = (host.train(*job, f"--training.steps={steps}").calls[0] for steps in (1, 2, 3))
    return {name: after[name] - before[name] for name in after}


def test_a_steady_step_waits_only_to_read_a_report(host):
    calls = calls_per_step(host, *COMPILED)
    assert (calls["waits"], calls["allocations"], calls["plans"]) == (1, 0, 0)


def test_a_replayed_step_is_two_graphs_and_a_few_copies(host):
    calls = calls_per_step(host, *FLOAT8_GRAPHS)
    assert (calls["graph_launches"], calls["allocations"], calls["plans"]) == (2, 0, 0)
    assert calls["launches"] <= 5


def test_launches_per_block(host):
    job = (*FLOAT8_GRAPHS, "--compile.backend=inductor", "--activation_checkpoint.mode=none")
    two, three = (calls_per_step(host, *job, f"--model.n_layers={layers}") for layers in (2, 3))
    assert three["float8_products"] - two["float8_products"] == 7 * 3
    assert three["cudnn_launches"] - two["cudnn_launches"] == 2
    assert three["launches"] - two["launches"] <= MOST_LAUNCHES_PER_BLOCK
