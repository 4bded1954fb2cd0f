"""`titan doctor` on the stand-ins. tests/doctor has the sabotaged operations and the slow ranks."""

import re

from tests.cuda_jobs.conftest import STAND_INS
from tests.processes import MPIRUN, run


def doctor(host, ranks, **variables):
    result = run(
        *(MPIRUN, ranks, host.titan, "doctor", f"--compile.cache_dir={STAND_INS / 'kernels'}"),
        LD_LIBRARY_PATH=STAND_INS / "lib",
        STAND_IN_GPUS=ranks,
        **variables,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "no float32 attention" not in result.stderr
    return result.stdout


def test_a_sound_host_passes_and_nvlink_draws_no_warning(host):
    report = doctor(host, 2)
    assert re.search(r"cuDNN +9\.\d+\.\d+ +/", report)
    assert "cases match the CPU's result" in report
    assert "in e4m3: median" in report
    assert "NCCL connects ranks 0-1 by P2P" in report
    assert "sockets" not in report


def test_a_route_through_host_memory_is_reported(host):
    assert "WARNING: NCCL goes through host memory on ranks 0-1" in doctor(host, 2, NCCL_P2P_DISABLE=1)


def test_sockets_and_missing_float8_are_reported(host):
    report = doctor(host, 2, NCCL_P2P_DISABLE=1, NCCL_SHM_DISABLE=1, STAND_IN_CAPABILITY=80)
    assert "WARNING: NCCL has fallen back to TCP sockets on ranks 0-1" in report
    assert re.search(r"skipped \d+ float8 matmuls", report)
    assert "e4m3" not in report
