"""Bad input ends every rank, with one message that names the cause."""

import pytest


def assert_refused(result, cause):
    assert 1 <= result.returncode <= 125, result.stderr
    assert result.stderr.count("error:") == 1, result.stderr
    assert cause in result.stderr.partition("error:")[2]
    assert "mpirun" not in result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--training.seq_lenn=32", "seq_lenn"),
        ("--training.seq_len=-4", "seq_len"),
        ("--training.steps=many", "steps"),
        ("--training.dataset_path=no/such.jsonl", "no/such.jsonl"),
        ("--model.tokenizer_path=no/such.model", "no/such.model"),
        ("--checkpoint.initial_load_path=no/such", "no/such"),
        ("--model.n_kv_heads=3", "heads"),
        ("--model.vocab_size=16", "vocab"),
        ("--training.global_batch_size=7", "global_batch_size"),
        ("--training.batch_size=4000000", "memory"),
        ("--training.global_batch_size=1800000000", "the limit is"),
        ("--job.dump_folder=job.toml/out", "job.toml/out"),
    ],
)
def test_a_bad_flag(workspace, flag, cause):
    assert_refused(workspace.launch(2, flag), cause)


def test_absurd_sizes(workspace):
    (workspace.folder / "deep.json").write_text('{"name": ' + "[" * 100_000 + "]" * 100_000 + "}")
    assert_refused(workspace.launch(1, "--model.config_path=deep.json"), "nested")
    planning = ("--memory_estimation.enabled", "--memory_estimation.hardware=deep.json")
    assert_refused(workspace.launch(1, *planning), "nested")
    assert_refused(
        workspace.launch(1, "--training.seq_len=1000000", "--training.loss_chunk_tokens=1"), "limit"
    )


def test_a_missing_config_file(workspace):
    assert_refused(workspace.launch(2, CONFIG_FILE="absent.toml"), "absent.toml")


def test_a_mistyped_key_is_shown_whatever_log_rank_is(workspace):
    (workspace.folder / "job.toml").write_text("[training]\nstpes = 3\n")
    result = workspace.launch(3, LOG_RANK=2)
    assert_refused(result, "job.toml:2")
    assert "training.steps" in result.stderr


def test_a_malformed_corpus(workspace):
    (workspace.folder / "corpus.jsonl").write_text('{"text": "fine"}\n{"text": \n')
    assert_refused(workspace.launch(2), "corpus.jsonl")
