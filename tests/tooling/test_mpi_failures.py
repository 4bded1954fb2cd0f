"""A job that goes wrong ends, and says why. The scenarios are in tests/mpi_failures."""

import signal

import pytest

from tests.processes import BIN, MPIRUN, descendants, finish, live_processes, run, started, wait_until

SCENARIO = BIN / "mpi_scenario"


def test_a_process_without_a_launcher_is_the_whole_world():
    result = run(SCENARIO, "healthy")
    assert (result.returncode, result.stdout) == (0, "rank 0 of 1\n")


def test_a_foreign_launcher_is_refused():
    result = run(SCENARIO, "healthy", WORLD_SIZE=4)
    assert result.returncode == 3
    assert "WORLD_SIZE=4, but MPI connects 1" in result.stderr


@pytest.mark.parametrize("shared_memory", [0, 1])
@pytest.mark.parametrize(
    ("ranks", "scenario", "message"),
    [
        (3, "frozen_in_collective", "for rank 2 in all_reduce f32[4]"),
        (2, "different_reductions", "mismatched collectives"),
        (2, "different_counts", "in all_reduce f32["),
    ],
)
def test_a_broken_collective_is_named(ranks, scenario, message, shared_memory):
    result = run(MPIRUN, ranks, SCENARIO, scenario, TITAN_MPI_SHARED_MEMORY=shared_memory)
    assert result.returncode != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("frozen_in_split", "for the other ranks to form a group"),
        ("frozen_at_exit", "for the other ranks to finish"),
        ("both_send_first", "timeout"),  # a buffered send would hide this deadlock
        ("short_send", "mismatched collectives"),
        ("one_rank_throws", "rank 1 gives up"),
    ],
)
def test_the_job_ends(scenario, message):
    result = run(MPIRUN, 2, SCENARIO, scenario)
    assert result.returncode != 0
    assert message in result.stderr


def test_abort_sets_the_status():
    assert run(MPIRUN, 2, SCENARIO, "one_rank_aborts").returncode == 7


def test_the_launcher_adds_nothing_to_a_programs_message():
    result = run(MPIRUN, 1, "sh", "-c", "echo no >&2; exit 5")
    assert (result.returncode, result.stderr) == (5, "no\n")


def test_the_launcher_says_why_it_could_not_start():
    result = run(MPIRUN, 1, "/no/such/program")
    assert result.returncode != 0
    assert "/no/such/program" in result.stderr


@pytest.mark.parametrize(("preload", "bound_by_launcher"), [(None, "1"), ("libm.so.6", "")])
def test_open_mpi_4_binds_at_load_time_and_its_ranks_do_not(preload, bound_by_launcher):
    if "(Open MPI) 4." not in run("sh", "-c", "${MPIRUN:-mpirun} --version").stdout:
        pytest.skip("the launcher is not Open MPI 4")
    script = r'echo "$LD_BIND_NOW,$(tr "\0" "\n" </proc/$PPID/environ | sed -n s/^LD_BIND_NOW=//p)"'
    result = run(MPIRUN, 1, "sh", "-c", script, LD_PRELOAD=preload, LD_BIND_NOW=None)
    assert (result.returncode, result.stdout) == (0, f",{bound_by_launcher}\n")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_rank_outlives_a_stopped_launcher(stop):
    with started(MPIRUN, 2, "sleep", 600) as launcher:
        wait_until(lambda: list(descendants(launcher.pid).values()).count("sleep") == 2, during=launcher)
        family = descendants(launcher.pid)
        launcher.send_signal(stop)
        assert finish(launcher).returncode != 0
        wait_until(lambda: not family.keys() & live_processes().keys())


def test_a_test_that_fails_on_one_rank_fails():
    result = run(MPIRUN, 2, BIN / "mpi_referee_sample", "--gtest_color=no")
    assert result.returncode != 0
    assert "[  FAILED  ] Sample.FailsOnRankOne" in result.stdout
    assert result.stdout.count("[       OK ] Sample.Passes") == 1
    assert "[rank 1]" in result.stderr
