"""Under NCCL a timeout names no rank, and under CUDA graphs the host does not see a collective at all."""

from tests.cuda_jobs.conftest import STAND_INS
from tests.e2e.running import TIMEOUT, check_frozen_rank_is_named, running
from tests.processes import MPIRUN


def test_a_frozen_rank_is_named_while_graphs_are_replayed(host):
    command = (MPIRUN, 2, host.titan, "train", "--job.config_file=job.toml", "--job.device=cuda")
    flags = (
        "--training.compile",
        "--compile.backend=cudagraphs",
        f"--compile.cache_dir={STAND_INS / 'kernels'}",
    )
    variables = {"LD_LIBRARY_PATH": STAND_INS / "lib", "STAND_IN_GPUS": 2}
    with running(host.workspace, 2, TIMEOUT, *flags, command=command, **variables) as job:
        check_frozen_rank_is_named(job, 1)
