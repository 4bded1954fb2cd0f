"""A job that is stopped, or that loses a rank, ends with one clear message and leaves no process."""

import fcntl
import os
import re
import signal

import pytest

from tests.e2e.harness import TITAN
from tests.e2e.running import (
    CRASHED,
    ENDLESS,
    REFUSED,
    SAVE,
    STOPPED,
    TIMEOUT,
    check_frozen_rank_is_named,
    errors_in,
    running,
)
from tests.processes import MPIRUN, run, wait_until


def test_sigterm_saves_and_is_not_restarted(workspace):
    with running(workspace, 2, SAVE, MAX_RESTARTS=1) as job:
        job.process.terminate()
        result = job.end()
    assert (result.returncode, job.saved()) == (STOPPED, [job.metrics()[-1]["step"]]), result.stderr
    assert "Restart" not in result.stderr


def test_ctrl_c_saves_even_though_it_kills_the_reader_of_the_log(workspace):
    with running(workspace, 2, SAVE) as job:
        job.process.stderr.close()
        os.killpg(job.process.pid, signal.SIGINT)
        wait_until(lambda: job.process.poll() is not None)
    assert (job.process.returncode, job.saved()) == (STOPPED, [job.metrics()[-1]["step"]])


def test_a_second_ctrl_c_ends_a_job_that_cannot_finish_its_step(workspace):
    with running(workspace, 2, SAVE, "--comm.train_timeout_seconds=100000") as job:
        job.signal_rank(1, signal.SIGSTOP)
        os.killpg(job.process.pid, signal.SIGINT)
        assert any("Ctrl-C again" in line for line in job.process.stderr)
        os.killpg(job.process.pid, signal.SIGINT)
        assert (job.end().returncode, job.saved()) == (STOPPED, [])


@pytest.mark.parametrize("victim", ["launcher", "mpirun"])
def test_not_even_a_frozen_rank_outlives_a_killed(workspace, victim):
    with running(workspace, 2) as job:
        job.signal_rank(1, signal.SIGSTOP)
        mpirun = job.named("mpirun") + job.named("prterun")  # as Open MPI 5 calls it
        os.kill(job.process.pid if victim == "launcher" else mpirun[0], signal.SIGKILL)
        assert job.end().returncode != 0


def test_a_crashed_job_restarts_from_its_checkpoint_as_often_as_allowed(workspace):
    with running(workspace, 2, SAVE, "--checkpoint.interval=2", MAX_RESTARTS=1) as job:
        wait_until(job.saved, during=job.process)
        first_ranks = set(job.named("titan"))
        job.signal_rank(1, signal.SIGKILL)
        wait_until(lambda: set(job.named("titan")) - first_ranks, during=job.process)
        job.reach(len(job.metrics()) + 3)
        job.signal_rank(0, signal.SIGKILL)
        result = job.end()
    assert result.returncode not in (0, REFUSED, STOPPED)
    assert re.findall("Restart . of .", result.stderr) == ["Restart 1 of 1"]
    assert [row["step"] for row in job.metrics()].count(1) == 1


def test_a_refusal_is_not_restarted(workspace):
    result = workspace.launch(2, "--training.seq_len=0", MAX_RESTARTS=1)
    assert (result.returncode, len(errors_in(result.stderr))) == (REFUSED, 1)
    assert "Restart" not in result.stderr


BREAKING_MPI = """
#include <unistd.h>
#include <stdexcept>
extern "C" int PMPI_Test(void*, int*, void*);
extern "C" int MPI_Test(void* request, int* done, void* status) {
  if (access("broken", F_OK) == 0) throw std::runtime_error("a fault of this rank's own");
  return PMPI_Test(request, done, status);
}
"""


def test_the_error_of_ranks_that_do_not_log_is_shown_once(workspace):
    (workspace.folder / "mpi.cc").write_text(BREAKING_MPI)
    assert run("g++", "-shared", "-fPIC", "mpi.cc", "-o", "mpi.so", cwd=workspace.folder).returncode == 0
    but_for_rank_0 = '[ "${PMIX_RANK:-$PMI_RANK}" = 0 ] || export LD_PRELOAD=./mpi.so; exec "$@"'
    command = (MPIRUN, 3, "sh", "-c", but_for_rank_0, "sh", TITAN, "train", "--job.config_file=job.toml")
    sanitizer = "verify_asan_link_order=0:" + os.environ.get("ASAN_OPTIONS", "")
    with running(workspace, 3, command=command, LOG_RANK=0, ASAN_OPTIONS=sanitizer) as job:
        (workspace.folder / "broken").touch()
        result = job.end()
    assert result.returncode == CRASHED
    (error,) = errors_in(result.stderr)
    assert "a fault of this rank's own" in error
    (report,) = workspace.folder.glob("run/comm_traces/failure-*.txt")
    assert error in report.read_text()


def test_a_rank_that_never_starts_times_out(workspace):
    only_rank_0 = '[ "${PMIX_RANK:-$PMI_RANK}" = 0 ] || exec sleep 600; exec "$@"'
    command = (MPIRUN, 2, "sh", "-c", only_rank_0, "sh", TITAN, "train", "--comm.init_timeout_seconds=1")
    result = run(*command, cwd=workspace.folder)
    assert result.returncode == CRASHED
    assert errors_in(result.stderr) == ["timeout: waited 1 s for the other ranks to start"]


def test_a_frozen_rank_is_named_and_not_those_it_holds_up(workspace):
    with running(workspace, 4, TIMEOUT, "--parallelism.tensor_parallel_degree=2") as job:
        check_frozen_rank_is_named(job, 3)


def test_a_rank_that_hangs_in_a_write_is_named_as_alive(workspace):
    metrics = workspace.folder / "run" / "metrics.jsonl"
    metrics.parent.mkdir()
    os.mkfifo(metrics)
    with os.fdopen(os.open(metrics, os.O_RDONLY | os.O_NONBLOCK)) as never_read:
        fcntl.fcntl(never_read, fcntl.F_SETPIPE_SZ, 4096)
        result = workspace.launch(2, *ENDLESS, TIMEOUT)
    assert result.returncode == CRASHED
    _, verdict = errors_in(result.stderr)
    assert re.match(r"rank 0 on \S+ never arrived at .*, where rank 1 waits. It is alive", verdict)
