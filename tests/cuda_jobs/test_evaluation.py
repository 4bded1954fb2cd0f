"""Validation, fine-tuning, scoring and generation on the stand-ins, against the CPU backend."""

import sys

import numpy as np
import pytest

from tests.cuda_jobs.conftest import STAND_INS
from tests.cuda_jobs.test_jobs import FLOAT8_GRAPHS, NARROW_ERROR
from tests.e2e.harness import SEQ_LEN, titan
from tests.e2e.test_fine_tuning import JOB, Tuning
from tests.e2e.test_hugging_face import CONFIG, random_weights, write_folder
from tests.e2e.test_validation import VALIDATE, validations, write_held_out
from tests.processes import run


def test_the_validation_loss_is_the_cpus(host):
    write_held_out(host.workspace)  # three batches, so a graph is captured and replayed; the last is short
    sizes = (
        f"--validation.seq_len={SEQ_LEN}",
        "--validation.local_batch_size=3",
    )  # training's, to share kernels
    job = (*FLOAT8_GRAPHS, *VALIDATE, *sizes, "--training.steps=2")
    expected = validations(host.workspace.train(*job, "--compile.backend=aot_eager"))
    assert list(expected) == [1, 2]
    assert validations(host.train(*job)) == pytest.approx(expected, rel=NARROW_ERROR)


def test_lora_on_a_packed_mixture_follows_the_cpus_curve(host):
    Tuning(host.workspace)
    mixture = ("--training.dataset_path=", "--training.dataset_mixture=2:chats.jsonl,1:corpus.jsonl")
    job = (*FLOAT8_GRAPHS, *JOB, *mixture, "--training.seq_len=64", "--lora.rank=3", "--training.epochs=0.2")
    actual = host.train(*job, "--optimizer.lr=1e-4", TITAN_PYTHON=sys.executable)
    expected = host.workspace.train(*job, "--optimizer.lr=1e-4", "--compile.backend=aot_eager")
    assert len(actual.metrics) > 2
    for ours, theirs in zip(actual.metrics, expected.metrics, strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=NARROW_ERROR)
        assert ours["corpora"]["chats.jsonl"] == pytest.approx(
            theirs["corpora"]["chats.jsonl"], rel=NARROW_ERROR
        )


def test_the_scores_are_the_cpus(host):
    tuning = Tuning(host.workspace)
    tuning.write(
        "choices.jsonl",
        [{"context": a + "x", "choices": [b, "rank"], "label": 0} for a, b in tuning.pairs[:9]],
    )
    command = (
        "eval",
        "model",
        "--training.dataset_path=choices.jsonl",
        "--training.seq_len=64",
        "--training.batch_size=2",
    )
    command += ("--training.mixed_precision_param=float32",)
    variables = {"LD_LIBRARY_PATH": STAND_INS / "lib", "STAND_IN_GPUS": 1, "XDG_CACHE_HOME": STAND_INS}
    result = run(host.titan, *command, cwd=tuning.folder, **variables)
    assert "on CUDA stand-in" in result.stderr
    assert result.stdout == titan(*command, "--job.device=cpu", cwd=tuning.folder), result.stderr


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_greedy_tokens_are_the_cpus(host, dtype):
    model = host.workspace.folder / "model"
    write_folder(model, CONFIG, random_weights(CONFIG, np.float32), 1)
    flags = ("--tokenizer=", "--prompt=a rank", "--temperature=0", "--max_tokens=6", "--print_ids")
    command = ("generate", model, *flags, f"--dtype={dtype}")
    result = run(
        host.titan, *command, LD_LIBRARY_PATH=STAND_INS / "lib", STAND_IN_GPUS=1, XDG_CACHE_HOME=STAND_INS
    )
    assert "on CUDA stand-in" in result.stderr
    assert result.stdout == titan(*command, "--device=cpu"), result.stderr
