"""The held-out loss, as a user sees it. tests/gradients covers random layouts in depth."""

import signal

import numpy as np
import pytest

from tests.e2e import numpy_llama
from tests.e2e.harness import GLOBAL_BATCH, STEPS, TITAN, documents, read_metrics, titan, write_corpus
from tests.e2e.test_checkpoints import DELAYED_FLOAT8, STOPPED
from tests.e2e.test_hugging_face import CONFIG, TOLERANCE, random_weights, write_folder
from tests.processes import finish, started, wait_until

SEQ_LEN = 24  # not training's
VALIDATE = (
    "--validation.enable",
    "--validation.dataset_path=held-out.jsonl",
    f"--validation.seq_len={SEQ_LEN}",
    "--validation.local_batch_size=4",
)


def write_held_out(workspace, samples=17):
    """Whole samples, and a few tokens more. Returns the samples, in the byte tokenizer's ids."""
    text = " ".join(reversed(documents())).replace("ï", "i")[: samples * (SEQ_LEN + 1)]
    texts = [text[:100], text[100:]]
    write_corpus(workspace.folder / "held-out.jsonl", texts)
    tokens = np.concatenate([[256, *each.encode(), 257] for each in texts])
    return tokens[: len(text)].reshape(samples, SEQ_LEN + 1)


def validations(job):
    return {row["step"]: row["validation_loss"] for row in job.metrics if "validation_loss" in row}


@pytest.mark.parametrize(
    ("ranks", "flags", "samples"),
    [
        (1, [], 17),
        (3, [], 17),  # the second batch is full on one rank, short on the next and empty on the third
        (1, ["--validation.steps=3"], 12),
        (2, ["--validation.steps=3"], 12),
        (2, ["--validation.steps=50", "--parallelism.pipeline_parallel_degree=2"], 17),
    ],
    ids=[
        "one rank",
        "a ragged last batch",
        "three batches",
        "the same on two ranks",
        "more batches than there are, in a pipeline",
    ],
)
def test_the_loss_is_that_of_numpy(workspace, ranks, flags, samples):
    weights = random_weights(CONFIG, np.float32)
    write_folder(workspace.folder / "model", CONFIG, weights, 1)
    expected = numpy_llama.loss(CONFIG, weights, write_held_out(workspace)[:samples])
    frozen = (
        "--model.config_path=model",
        "--checkpoint.initial_load_path=model",
        "--checkpoint.allow_changes=tokenizer",
        "--optimizer.lr=0",
    )
    job = workspace.train(
        ranks, *frozen, *VALIDATE, *flags, "--training.steps=2", CONFIG_FILE="shapeless.toml"
    )
    assert validations(job) == pytest.approx({1: expected, 2: expected}, abs=TOLERANCE)
    assert f"Validation reads {samples} sequences" in job.log


def test_it_follows_training_on_any_layout_and_changes_nothing_else(workspace, baseline):
    write_held_out(workspace, samples=16)  # whole batches
    one = workspace.train(1, *VALIDATE, "--validation.freq=4")
    assert one.curve == baseline.curve
    assert list(validations(one)) == [1, 4, STEPS]
    assert validations(one)[1] > validations(one)[4] > validations(one)[STEPS]
    assert f"validation_loss: {validations(one)[4]:7.4f}" in one.log

    split = (
        "--parallelism.context_parallel_degree=2",
        "--parallelism.tensor_parallel_degree=2",
        "--parallelism.enable_async_tensor_parallel",
        f"--training.batch_size={GLOBAL_BATCH}",
    )
    four = workspace.train(4, *split, *VALIDATE, "--validation.freq=4")
    assert validations(four) == pytest.approx(validations(one), abs=TOLERANCE)
    assert all(row["comm_bytes"] == four.metrics[0]["comm_bytes"] for row in four.metrics)


@pytest.mark.parametrize("precision", [DELAYED_FLOAT8[:2], DELAYED_FLOAT8], ids=["dynamic", "delayed"])
def test_in_float8_the_batch_of_training_has_the_loss_of_training(workspace, precision):
    same_batch = ("--validation.dataset_path=corpus.jsonl", "--validation.seq_len=32", "--validation.steps=1")
    flags = (
        *VALIDATE,
        *same_batch,
        f"--validation.local_batch_size={GLOBAL_BATCH}",
        "--training.document_masking",
    )
    (row,) = workspace.train(1, *flags, *precision, "--optimizer.lr=0", "--training.steps=1").metrics
    assert row["validation_loss"] == pytest.approx(row["loss"], rel=2e-7)


def test_a_stop_signal_does_not_wait_for_it(workspace):
    write_corpus(workspace.folder / "held-out.jsonl", ["many minutes' worth " * 1000] * 1000)
    flags = ("--job.config_file=job.toml", "--job.dump_folder=run", "--checkpoint.enable_checkpoint")

    def stopped_at(first_step, *more):
        record = workspace.folder / "run/run.json"
        with started(
            TITAN, "train", *flags, *VALIDATE, *more, cwd=workspace.folder, **workspace.variables
        ) as process:
            wait_until(
                lambda: record.exists() and f'"first_step": {first_step}' in record.read_text(),
                during=process,
            )
            process.send_signal(signal.SIGTERM)
            result = finish(process)
        assert result.returncode == STOPPED
        assert "cut this validation short" in result.stderr
        return result.stderr

    assert "during start-up" in stopped_at(1)
    titan("train", *flags, "--training.steps=1", cwd=workspace.folder, **workspace.variables)
    assert "after step 2, which is saved" in stopped_at(2, "--validation.freq=1")
    assert ["validation_loss" in row for row in read_metrics(workspace.folder / "run")] == [False] * 2


def test_a_validated_step_has_one_whole_line_and_a_resume_repeats_it(workspace):
    write_held_out(workspace)
    flags = (*VALIDATE, "--validation.freq=4", "--metrics.log_freq=5", "--checkpoint.enable_checkpoint")
    job = workspace.train(2, *flags, "--checkpoint.interval=3")
    assert job.column("step") == [1, 4, 5, STEPS]
    assert [set(row) ^ set(job.metrics[2]) for row in job.metrics[:2]] == [
        {"initial_validation_loss", "validation_loss"},
        {"validation_loss"},
    ]
    start = (
        "--checkpoint.initial_load_path=run-0/checkpoint/step-3",
        "--checkpoint.initial_load_model_only=false",
    )
    assert validations(workspace.train(2, *flags, *start)) == {
        step: validations(job)[step] for step in (4, STEPS)
    }


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--validation.dataset_path=absent.jsonl", "validation.dataset_path"),
        ("--validation.seq_len=512", "no more tokens than validation.seq_len"),
        ("--validation.dataset_path=broken.jsonl", "broken.jsonl"),
    ],
)
def test_unusable_data_is_refused_before_training(workspace, flag, words):
    write_held_out(workspace)
    (workspace.folder / "broken.jsonl").write_text('{"text": "a')
    result = workspace.launch(2, *VALIDATE, flag)
    assert result.returncode == 2
    assert words in result.stderr
    assert "Memory on this rank" not in result.stderr


def test_later_damage_costs_no_step(workspace):
    write_held_out(workspace)
    (workspace.folder / "held-out2.jsonl").write_text('{"text": "a')
    flags = ("--validation.dataset_path=held-out*.jsonl", "--checkpoint.enable_checkpoint")
    flags += ("--job.dump_folder=run", "--validation.freq=1")
    assert workspace.launch(2, *flags, "--training.steps=1").returncode == 0  # or the baseline would meet it
    result = workspace.launch(2, *VALIDATE, *flags)
    assert result.returncode == 2
    assert "held-out2.jsonl" in result.stderr
    assert (workspace.folder / "run/checkpoint/step-2").is_dir()
    assert [row["step"] for row in read_metrics(workspace.folder / "run")] == [1, 2]
