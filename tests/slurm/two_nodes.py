"""multinode_trainer.slurm on real SLURM. Needs root, so it runs only when named: see docs/clusters.md."""

import json
import re
from pathlib import Path

import pytest

from tests.e2e.harness import GLOBAL_BATCH, STEPS, TITAN, Workspace
from tests.processes import ROOT, run, wait_until

CLUSTER = ROOT / "tests" / "slurm" / "cluster.sh"
TWO_RANKS = f"--training.batch_size={GLOBAL_BATCH // 2}"


class Cluster:
    def __init__(self, folder: Path):
        self.folder = folder

    def run(self, *command: object, node: str = "node1", **options: object) -> str:
        result = run(CLUSTER, "on", self.folder, node, *command, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


class Job:
    def __init__(self, cluster, workspace, *flags, ranks_per_node=1, options=(), **variables):
        self.cluster = cluster
        self.folder = workspace.folder
        variables = workspace.variables | {"TITAN_ROOT": ROOT, "CONFIG_FILE": "job.toml"} | variables
        size = ("--nodes=2", f"--ntasks-per-node={ranks_per_node}", "--gres=none")
        sbatch = (
            "sbatch",
            "--parsable",
            "--output=job.log",
            *size,
            *options,
            ROOT / "multinode_trainer.slurm",
        )
        self.number = cluster.run(
            *sbatch, "--job.dump_folder=run", *flags, cwd=self.folder, **variables
        ).strip()

    @property
    def log(self) -> str:
        return (self.folder / "job.log").read_text()

    def field(self, name: str) -> str:
        return re.search(rf"\b{name}=(\S+)", self.cluster.run("scontrol", "show", "job", self.number))[1]

    def metrics(self) -> list[dict]:
        path = self.folder / "run" / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def curve(self) -> list[tuple[float, float]]:
        return [(row["loss"], row["grad_norm"]) for row in self.metrics()]

    def has_ended(self) -> bool:
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED")

    def train_a_little(self) -> None:
        lines = len(self.metrics()) + 3
        wait_until(lambda: len(self.metrics()) >= lines or self.has_ended())
        assert not self.has_ended(), self.log

    def has_saved_its_last_step(self) -> bool:
        return (self.folder / "run" / "checkpoint" / f"step-{self.metrics()[-1]['step']}").is_dir()

    def await_requeue(self) -> None:
        """Shortens the two minutes that SLURM leaves before the next start. With none, it rejects it."""
        wait_until(lambda: self.field("JobState") == "PENDING" or self.has_ended())
        assert not self.has_ended(), self.log
        assert self.has_saved_its_last_step(), self.log
        self.cluster.run("scontrol", "update", f"job={self.number}", "StartTime=now+3", "TimeLimit=60")

    def end(self) -> str:
        wait_until(self.has_ended)
        return f"{self.field('JobState')} {self.field('ExitCode')}"


@pytest.fixture
def cluster(tmp_path):
    folder = tmp_path / "cluster"
    result = run(CLUSTER, "start", folder)
    assert result.returncode == 0, result.stderr
    yield Cluster(folder)
    run(CLUSTER, "stop", folder)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def test_a_3d_job_follows_the_curve_of_one_rank(cluster, workspace):
    degrees = ("--parallelism.tensor_parallel_degree=2", "--parallelism.pipeline_parallel_degree=2")
    job = Job(
        cluster,
        workspace,
        TWO_RANKS,
        *degrees,
        "--parallelism.pipeline_parallel_microbatches=3",
        ranks_per_node=4,
    )
    assert job.end() == "COMPLETED 0:0", job.log
    assert "tensor-parallel neighbours" not in job.log
    for got, want in zip(job.curve(), workspace.train(1).curve, strict=True):
        assert got == pytest.approx(want, rel=1e-5)


def test_a_job_that_is_preempted_with_and_without_grace_ends_on_the_same_bits(cluster, workspace):
    flags = (TWO_RANKS, "--training.steps=1000", "--checkpoint.interval=100000")
    job = Job(cluster, workspace, *flags)
    for grace in (0, 60):
        cluster.run("scontrol", "update", "partition=normal", f"GraceTime={grace}")
        job.train_a_little()
        cluster.run(
            "sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true"
        )
        job.await_requeue()
    assert job.end() == "COMPLETED 0:0", job.log

    undisturbed = workspace.train(2, *flags, "--checkpoint.enable_checkpoint", OMP_NUM_THREADS=1)
    assert job.curve() == undisturbed.curve
    got, want = (
        {
            path.name: path.read_bytes()
            for path in job.folder.glob(f"{run}/checkpoint/step-1000/*.safetensors")
        }
        for run in ("run", "run-0")
    )
    assert got
    assert got == want


def test_a_job_requeues_before_its_time_limit_but_not_when_cancelled(cluster, workspace):
    flags = (TWO_RANKS, "--training.steps=1000000", "--checkpoint.interval=100000")
    job = Job(cluster, workspace, *flags, options=["--time=5"])
    job.train_a_little()
    job.await_requeue()
    job.train_a_little()
    cluster.run("scancel", job.number)
    assert job.end().startswith("CANCELLED")
    assert job.has_saved_its_last_step(), job.log


def test_a_launch_that_fails_is_a_crash_whatever_srun_says(cluster, workspace):
    cluster.run("mkdir", "/run/slurmd/stepd.slurm.pmix.1.0")  # takes the name of the first step's socket
    cluster.run("mkdir", "/run/slurmd/stepd.slurm.pmix.1.0", node="node2")
    job = Job(cluster, workspace, TWO_RANKS)
    assert job.end() == "COMPLETED 0:0", job.log
    assert "Restart 1 of 3" in job.log
    assert len(job.metrics()) == STEPS


def test_a_cut_link_ends_in_a_timeout_and_its_restart_fails_too(cluster, workspace):
    timeouts = ("--comm.train_timeout_seconds=5", "--comm.init_timeout_seconds=15")
    variables = {"MAX_RESTARTS": 1, "OMPI_MCA_btl_tcp_if_include": "data0"}
    job = Job(cluster, workspace, TWO_RANKS, "--training.steps=1000000", *timeouts, **variables)
    job.train_a_little()
    cluster.run("ip", "link", "set", "data0", "down", node="node2")
    assert job.end().startswith("FAILED"), job.log
    first, second = job.log.split("Restart 1 of 1")
    assert first.count("error: timeout") == 1
    assert "Suspect the network" in first
    assert "Restart" not in second


def test_the_interfaces_that_a_site_has_chosen_stand(cluster, workspace):
    settings = workspace.folder / "site.conf"
    settings.write_text("btl_tcp_if_include = data0\n")
    job = Job(cluster, workspace, TWO_RANKS, OMPI_MCA_mca_base_param_files=settings, MAX_RESTARTS=0)
    assert job.end() == "COMPLETED 0:0", job.log


def test_tensor_parallelism_across_nodes_is_reported(cluster, workspace):
    srun = ("srun", "--mpi=pmix", "--nodes=2", "--ntasks=4", "--distribution=cyclic", "--output=job.log")
    flags = ("--job.config_file=job.toml", TWO_RANKS, "--parallelism.tensor_parallel_degree=2")
    cluster.run(*srun, TITAN, "train", *flags, cwd=workspace.folder, OMPI_MCA_mpi_yield_when_idle=1)
    log = (workspace.folder / "job.log").read_text()
    assert "Ranks 0 and 1 are tensor-parallel neighbours, but run on node1 and node2" in log
