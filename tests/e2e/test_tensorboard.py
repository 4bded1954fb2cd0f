"""Event files, as TensorBoard's own readers see them."""

from pathlib import Path

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from tests.e2e.harness import GLOBAL_BATCH, SEQ_LEN, STEPS, read_metrics
from tests.e2e.running import REFUSED, SAVE

TENSORBOARD = "--metrics.enable_tensorboard"
LOSS = "loss_metrics/global_avg_loss"
MAX_LOSS = "loss_metrics/global_max_loss"


def scalars(folder: Path) -> dict[str, list[tuple[int, float]]]:
    """Scripts use the first reader, and the server the second."""
    reader = event_accumulator.EventAccumulator(str(folder)).Reload()
    found = {tag: [(e.step, e.value) for e in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}
    server = plugin_event_accumulator.EventAccumulator(str(folder)).Reload()
    assert found == {
        tag: [(e.step, e.tensor_proto.float_val[0]) for e in server.Tensors(tag)] for tag in found
    }
    return found


def values(curve):
    return [value for _, value in curve]


def test_the_scalars_are_the_metrics_under_torchtitans_tags(workspace):
    validation = ("enable", "dataset_path=corpus.jsonl", f"seq_len={SEQ_LEN}", "freq=4", "steps=1")
    job = workspace.train(2, TENSORBOARD, "--metrics.log_freq=2", *(f"--validation.{v}" for v in validation))
    (folder,) = (workspace.folder / "run-0" / "tb").iterdir()
    found = scalars(folder)
    validated = {line["step"]: line["validation_loss"] for line in job.metrics if "validation_loss" in line}
    assert 4 in validated
    validated[0] = job.metrics[0]["initial_validation_loss"]
    assert dict(found.pop("validation_metrics/loss")) == pytest.approx(validated, rel=1e-7)
    assert all([step for step, _ in curve] == [1, 2, 4, 6] for curve in found.values())
    speeds = job.column("tokens_per_second")
    gibibytes = [size / 2**30 for size in job.column("peak_memory_bytes")]
    exact = {LOSS: job.column("loss"), "grad_norm": job.column("grad_norm"), "lr": job.column("lr")}
    exact |= {"memory/max_active(GiB)": gibibytes, "memory/max_reserved(GiB)": gibibytes}
    for tag, expected in exact.items():
        assert values(found[tag]) == pytest.approx(expected, rel=1e-7), tag
    for tag in ("wps", "throughput(tps)"):
        assert [2 * speed for speed in values(found[tag])] == pytest.approx(speeds, abs=0.1)
    seconds = values(found["time_metrics/end_to_end(s)"])
    assert [GLOBAL_BATCH * SEQ_LEN / each for each in seconds] == pytest.approx(speeds, abs=0.1)
    loading = values(found["time_metrics/data_loading(s)"])
    percents = [100 * part / whole for part, whole in zip(loading, seconds, strict=True)]
    assert values(found["time_metrics/data_loading(%)"]) == pytest.approx(percents, rel=1e-6)
    assert all(0 < percent < 100 for percent in values(found["memory/max_reserved(%)"]))
    assert "mfu(%)" not in found  # a CPU's peak is unknown


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(2, "tensor_parallel_degree=1"), (4, "tensor_parallel_degree=2"), (4, "pipeline_parallel_degree=2")],
)
def test_the_largest_loss_is_that_of_a_data_parallel_rank(workspace, ranks, layout):
    """With a rate of 0, one rank meets each rank's batch in turn, and with the same weights."""
    still = ("--optimizer.lr=0", "--training.batch_size=2")
    losses = workspace.train(1, *still, "--training.steps=6").column("loss")
    flags = (f"--parallelism.{layout}", "--training.steps=3", "--metrics.log_freq=3")
    workspace.train(ranks, TENSORBOARD, *still, *flags)
    (folder,) = (workspace.folder / "run-1" / "tb").iterdir()
    assert values(scalars(folder)[MAX_LOSS]) == pytest.approx([max(losses[:2]), max(losses[2:])], rel=1e-6)


def test_a_resumed_run_continues_each_ranks_curve_and_a_new_one_does_not(workspace):
    job = ("--job.dump_folder=run", TENSORBOARD, "--metrics.save_for_all_ranks")
    saving = (SAVE, "--checkpoint.interval=3")
    dump = workspace.folder / "run"
    assert workspace.launch(2, *job, *saving).returncode == 0
    # As if it had been killed while writing its last step.
    (dump / "checkpoint" / f"step-{STEPS}").rename(workspace.folder / "lost")
    for path in dump.glob("tb/*/rank_0/events.*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert workspace.launch(2, *job, *saving, "--optimizer.lr=1e-2").returncode == 0

    (run,) = (dump / "tb").iterdir()
    lines = read_metrics(dump)
    assert [line["step"] for line in lines] == [1, 2, 3, 4, 5, 6, 4, 5, 6]
    expected = {line["step"]: pytest.approx(line["loss"], rel=1e-7) for line in lines}
    assert lines[-1]["loss"] != lines[5]["loss"]
    for rank in range(2):
        assert scalars(run / f"rank_{rank}")[LOSS] == list(expected.items())

    assert workspace.launch(2, *job, "--training.steps=1").returncode == 0
    (new,) = (dump / "tb").iterdir()
    assert len(scalars(new / "rank_1")[LOSS]) == 1
    assert scalars(dump / "earlier-run-1" / "tb" / run.name / "rank_1")[LOSS] == list(expected.items())


def test_a_folder_that_cannot_be_made_is_refused(workspace):
    result = workspace.launch(2, TENSORBOARD, "--job.dump_folder=.", "--metrics.save_tb_folder=job.toml")
    assert result.returncode == REFUSED
    assert "job.toml" in result.stderr.splitlines()[-1]
