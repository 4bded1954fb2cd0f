"""Several jobs in one dump folder: none loses or relabels another's files."""

import json
import shutil

import pytest

from tests.e2e.harness import STEPS, TITAN, documents, read_metrics, write_corpus, write_vocabulary
from tests.e2e.running import REFUSED
from tests.processes import run

RESUME = "--checkpoint.enable_checkpoint"
EVERY_STEP = ("--checkpoint.interval=1", "--checkpoint.interval_type=steps")


def launch(workspace, *flags, prefix=()):
    flags = ("--job.config_file=job.toml", "--job.dump_folder=run", "--training.batch_size=2", *flags)
    return run(*prefix, TITAN, "train", *flags, cwd=workspace.folder, **workspace.variables)


def train(workspace, *flags):
    result = launch(workspace, *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def steps_in(folder):
    return sorted(int(path.name.removeprefix("step-")) for path in folder.glob("checkpoint/step-*"))


def interrupt(folder, step):
    for later in steps_in(folder):
        if later > step:
            shutil.rmtree(folder / "checkpoint" / f"step-{later}")


def test_by_default_an_unfinished_run_goes_on_and_any_other_moves_aside(workspace):
    dump = workspace.folder / "run"
    flags = (*EVERY_STEP, "--metrics.enable_tensorboard")
    train(workspace, *flags)
    assert steps_in(dump) == [STEPS - 1, STEPS]
    interrupt(dump, STEPS - 1)
    assert "Resumed from" in train(workspace, *flags, "--metrics.log_freq=2")

    others = [(), ("--optimizer.lr=0.1",), ("--optimizer.lr=0.1", "--training.batch_size=3")]
    for number, change in enumerate(others, 1):
        if change:
            interrupt(dump, STEPS - 1)
        before = contents(dump)
        train(workspace, *flags, *change)
        moved = contents(dump / f"earlier-run-{number}")
        assert moved == {name: data for name, data in before.items() if not name.startswith("earlier")}
        assert len(read_metrics(dump)) == STEPS


def test_a_job_that_saves_nothing_leaves_the_run_whole(workspace):
    dump = workspace.folder / "run"
    train(workspace, RESUME, "--training.steps=2")
    for flags in (("--checkpoint.enable_checkpoint=false",), (RESUME, "--checkpoint.load_only")):
        train(workspace, *flags, "--optimizer.lr=0.5")
    train(workspace, RESUME, "--training.steps=3")
    assert [line["step"] for line in read_metrics(dump)] == [1, 2, 3]
    assert [len(read_metrics(dump / f"earlier-run-{number}")) for number in (1, 2)] == [STEPS, STEPS - 2]


@pytest.mark.parametrize(
    ("change", "word"),
    [("--debug.seed=1", "seed"), ("--model.tokenizer_path=reversed.model", "tokenizer"), ("edit", "data")],
)
def test_another_experiment_is_refused_until_it_is_allowed(workspace, change, word):
    write_vocabulary(workspace.folder / "reversed.model", {bytes([255 - i]): i for i in range(256)})
    flags = (
        RESUME,
        "--model.vocab_size=512",
        "--profiling.enable_memory_snapshot",
        "--job.save_config_file=a",
    )
    train(workspace, *flags, "--training.steps=2")
    before = contents(workspace.folder / "run")
    if change == "edit":
        write_corpus(workspace.folder / "corpus.jsonl", documents()[1:])
    else:
        flags += (change,)
    result = launch(workspace, *flags)
    assert result.returncode == REFUSED
    assert f"add {word} to checkpoint.allow_changes" in result.stderr
    assert contents(workspace.folder / "run") == before
    train(workspace, *flags, f"--checkpoint.allow_changes={word}", "--training.steps=4")
    (workspace.folder / "reversed.model").unlink()  # the checkpoint has a copy
    assert "Resumed from run/checkpoint/step-4" in train(workspace, *flags)


def test_changes_are_recorded_and_what_came_before_them_is_kept(workspace):
    dump = workspace.folder / "run"
    flags = (RESUME, *EVERY_STEP, "--checkpoint.keep_latest_k=1", "--lr_scheduler.total_steps=9")
    train(workspace, *flags, "--training.steps=3", "--checkpoint.keep_every=2")
    train(workspace, *flags, "--training.steps=5")
    assert "optimizer.lr has changed from 0.003 to 0.25" in train(workspace, *flags, "--optimizer.lr=0.25")
    train(workspace, *flags, "--optimizer.lr=0.25", "--training.steps=8")
    assert steps_in(dump) == [2, 5, 8]
    changes = json.loads((dump / "run.json").read_text())["changes"]
    assert {"step": 5, "setting": "optimizer.lr", "from": "0.003", "to": "0.25"} in changes

    before = contents(dump)
    train(workspace, *flags, "--optimizer.lr=0.25", "--training.steps=8", "--job.description=again")
    assert "is finished" in launch(workspace, *flags, "--training.steps=8").stderr
    assert contents(dump) == before


def test_going_back_happens_once_unless_it_is_asked_for_again(workspace):
    train(workspace, RESUME, *EVERY_STEP, "--training.steps=3")
    back = (RESUME, "--checkpoint.load_step=2", "--checkpoint.exclude_from_loading=optimizer")
    assert "a fresh one" in train(workspace, *back, "--training.steps=4")
    again = train(workspace, *back)
    assert "Resumed from run/checkpoint/step-4" in again
    assert "a fresh one" not in again
    assert "add load_step to" in launch(workspace, *back, "--optimizer.lr=0.1").stderr
    allowed = train(workspace, *back, "--optimizer.lr=0.1", "--checkpoint.allow_changes=load_step")
    assert "Resumed from run/checkpoint/step-2" in allowed


def test_a_folder_that_cannot_hold_a_checkpoint_is_refused_before_training(workspace):
    result = launch(
        workspace, "--model.dim=1024", "--model.ffn_dim=1024", prefix=("prlimit", "--fsize=50000000")
    )
    assert (result.returncode, "ulimit -f" in result.stderr, "step:" in result.stderr) == (
        REFUSED,
        True,
        False,
    )


def test_another_programs_checkpoints_are_not_trained_over(workspace):
    foreign = workspace.folder / "run" / "checkpoint" / "step-500"
    foreign.mkdir(parents=True)
    (foreign / "__0_0.distcp").write_text("PyTorch's")
    assert "step-500 is not a checkpoint of this program" in launch(workspace, RESUME).stderr
