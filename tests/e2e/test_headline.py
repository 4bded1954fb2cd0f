"""The README's first command, from another working directory."""

from tests.e2e.harness import LAUNCHER, read_metrics
from tests.processes import descendants, finish, live_processes, run, started, wait_until


def test_eight_ranks_learn_and_leave_nothing_running(workspace):
    flags = [
        "--training.compile",
        "--training.enable_float8_linear",
        "--job.device=cpu",
        "--job.dump_folder=out",
    ]
    variables = workspace.variables | {"NGPU": 8, "CONFIG_FILE": None}
    with started(LAUNCHER, *flags, cwd=workspace.folder, **variables) as job:
        wait_until((workspace.folder / "out" / "metrics.jsonl").exists, during=job)
        family = descendants(job.pid)
        result = finish(job)
    assert result.returncode == 0, result.stderr
    assert list(family.values()).count("titan") == 8
    assert not family.keys() & live_processes().keys()
    first, *_, last = read_metrics(workspace.folder / "out")
    assert last["loss"] < first["loss"] - 0.5


def test_help_covers_the_variables_and_the_options(workspace):
    result = run(LAUNCHER, "--help", **workspace.variables)
    assert result.returncode == 0
    assert "NGPU" in result.stdout
    assert result.stdout.count("--training.seq_len") == 1
