"""A pipeline, as its user sees it."""

import numpy as np

from tests.e2e.harness import GLOBAL_BATCH


def test_rank_0_logs_the_stages_and_the_curve_of_one_rank(workspace, baseline):
    job = workspace.train(
        2, "--experimental.pipeline_parallel_degree=2", f"--training.batch_size={GLOBAL_BATCH}"
    )
    assert "1f1b with 2 stages and 6 microbatches of 1; bubble 14.3%" in job.log
    assert "Stage 0 on pipeline rank 0: tok_embeddings, layers.0" in job.log
    np.testing.assert_allclose(job.column("loss"), baseline.column("loss"), rtol=0, atol=2e-5)
    np.testing.assert_allclose(job.column("grad_norm"), baseline.column("grad_norm"), rtol=1e-4)
