"""A random job that moves between random layouts, by checkpoints, keeps the curve of one rank."""

import math
import os
import random

import numpy as np
import pytest

from tests.e2e.harness import STEPS, documents, read_metrics, write_corpus

DRAWS = int(os.environ.get("TITAN_TEST_DRAWS", "6"))
MOST_RANKS = 8
SEQUENCES = 12
SCHEDULES = ["1f1b", "gpipe"]
LOOPED_SCHEDULES = ["flexible_interleaved_1f1b", "interleaved_zero_bubble", "zbv_zero_bubble", "looped_bfs"]


def as_flags(options):
    return [f"--{key}={str(value).lower()}" for key, value in options.items()]


def draw_job(draw):
    kv_heads, seq_len = draw.choice([2, 4, 6]), draw.choice([24, 48])
    return {
        "model.dim": draw.choice([6, 20, 50]),
        "model.n_layers": draw.randint(2, 5),
        "model.n_kv_heads": kv_heads,
        "model.n_heads": kv_heads * draw.choice([1, 3]),
        "model.head_dim": draw.choice([2, 10, 16]),
        "model.ffn_dim": draw.choice([12, 60]),
        "model.vocab_size": draw.choice([509, 512, 517]),
        "model.norm_type": draw.choice(["rmsnorm", "layernorm", "np_layernorm"]),
        "model.tie_embeddings": draw.random() < 0.5,
        "optimizer.name": draw.choice(["Adam", "AdamW", "Muon"]),
        # Under the default, Adam turns the rounding of a gradient near zero into a whole step.
        "optimizer.eps": 1e-5,
        "lr_scheduler.total_steps": STEPS,
        "training.global_batch_size": SEQUENCES,
        "training.seq_len": seq_len,
        "training.max_norm": draw.choice([0.1, math.inf]),
        "training.shuffle": draw.random() < 0.5,
        "training.document_masking": draw.random() < 0.5,
        "training.max_documents_per_sequence": seq_len,
        "training.dataset_path": "",
        "training.dataset_mixture": draw.choice(["1:short.jsonl", "3:corpus.jsonl,1:short.jsonl"]),
    }


def draw_layout(draw, job):
    """Returns the number of ranks, and their options."""
    while True:
        degrees = tensor, context, pipeline, shard, replicate = draw.choices([1, 2, 3], [5, 3, 1], k=5)
        fits = job["model.n_kv_heads"] % tensor == 0 and pipeline <= job["model.n_layers"]
        if fits and 1 < math.prod(degrees) <= MOST_RANKS:
            break
    share = SEQUENCES // (shard * replicate)
    looped = LOOPED_SCHEDULES if 2 * pipeline <= job["model.n_layers"] else []
    return math.prod(degrees), {
        "parallelism.tensor_parallel_degree": tensor,
        "parallelism.context_parallel_degree": context,
        "parallelism.pipeline_parallel_degree": pipeline,
        "parallelism.data_parallel_shard_degree": shard,
        "parallelism.data_parallel_replicate_degree": replicate,
        "parallelism.pipeline_parallel_schedule": draw.choice(SCHEDULES + looped),
        "parallelism.enable_loss_parallel": draw.random() < 0.5,
        "training.batch_size": draw.choice([size for size in range(2, share + 1) if share % size == 0]),
        "training.loss_chunk_tokens": draw.choice([0, 7]),
        "activation_checkpoint.mode": draw.choice(["none", "full", "selective"]),
        "activation_checkpoint.offload": draw.random() < 0.3,
        "training.enable_cpu_offload": draw.random() < 0.3,
        "optimizer.early_step_in_backward": job["training.max_norm"] == math.inf and draw.random() < 0.5,
        "checkpoint.async_mode": draw.choice(["disabled", "async"]),
    }


@pytest.mark.parametrize("seed", range(DRAWS))
def test_a_job_keeps_its_curve_from_layout_to_layout(workspace, seed):
    draw = random.Random(seed)
    write_corpus(workspace.folder / "short.jsonl", documents()[:7])  # several epochs pass
    job = draw_job(draw)
    alone = workspace.train(1, *as_flags(job))

    saving = ("--job.dump_folder=moved", "--checkpoint.enable_checkpoint")
    for steps in (2, 4, STEPS):
        ranks, layout = draw_layout(draw, job)
        result = workspace.launch(ranks, *as_flags(job | layout), *saving, f"--training.steps={steps}")
        assert result.returncode == 0, result.stderr
        assert steps == 2 or f"the next step is {steps - 1}" in result.stderr

    moved = read_metrics(workspace.folder / "moved")
    np.testing.assert_allclose([row["loss"] for row in moved], alone.column("loss"), rtol=0, atol=2e-5)
    np.testing.assert_allclose([row["grad_norm"] for row in moved], alone.column("grad_norm"), rtol=1e-4)
