"""A 3D job on the stand-ins, whose NCCL never buffers a send and whose streams run in a random order."""

import pytest

MESH = (
    "--parallelism.pipeline_parallel_degree=2",
    "--parallelism.tensor_parallel_degree=2",
    "--training.batch_size=3",
    "--model.tie_embeddings",
)
GRAPHS = ("--training.compile", "--compile.backend=cudagraphs")
STEPS = "--training.steps=3"


@pytest.mark.parametrize("schedule", ["interleaved_1f1b", "zbv_zero_bubble"])
def test_a_3d_job_has_the_curve_of_one_cpu_rank(host, schedule):
    actual = host.train(8, *MESH, *GRAPHS, STEPS, f"--parallelism.pipeline_parallel_schedule={schedule}")
    expected = host.workspace.train(1, "--model.tie_embeddings", STEPS)
    for column in ("loss", "grad_norm"):
        assert actual.column(column) == pytest.approx(expected.column(column), rel=1e-5)
    assert all(calls["graph_launches"] > 0 for calls in actual.calls)
