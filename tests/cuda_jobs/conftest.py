"""The real `titan`, copied next to the plug-in that is built on the stand-ins."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.e2e.harness import GLOBAL_BATCH, TITAN, Job, Workspace, read_metrics
from tests.processes import MPIRUN, ROOT, Result, run

STAND_INS = ROOT / "build" / "tests" / "cuda_stand_ins"


@dataclass
class GpuJob(Job):
    calls: list[dict[str, int]]  # each rank's counters


class Host:
    """A host with pretend GPUs. Keywords are environment variables."""

    def __init__(self, folder: Path):
        self.workspace = Workspace(folder)
        self.plugin = folder / "lib" / "libtitan_cuda.so"
        self.titan = folder / "bin" / "titan"
        for path in (self.plugin, self.titan):
            path.parent.mkdir()
        self.plugin.symlink_to(STAND_INS / "lib" / self.plugin.name)
        shutil.copy(TITAN, self.titan)

    def launch(self, ranks: int, *flags: str, **variables: object) -> Result:
        defaults = {"LD_LIBRARY_PATH": STAND_INS / "lib", "STAND_IN_GPUS": ranks}
        return run(
            *(MPIRUN, ranks, self.titan, "train", "--job.config_file=job.toml", "--job.device=auto"),
            f"--training.batch_size={max(1, GLOBAL_BATCH // ranks)}",
            f"--compile.cache_dir={STAND_INS / 'kernels'}",
            *flags,
            cwd=self.workspace.folder,
            **defaults | variables,
        )

    def train(self, ranks: int, *flags: str, **variables: object) -> GpuJob:
        folder = self.workspace.folder / f"run-{next(self.workspace.numbers)}"
        report = folder.with_suffix(".calls")
        result = self.launch(
            ranks, f"--job.dump_folder={folder}", *flags, STAND_IN_REPORT=report, **variables
        )
        assert result.returncode == 0, result.stderr
        assert "on CUDA stand-in" in result.stderr
        calls = [json.loads(line) for line in report.read_text().splitlines()]
        return GpuJob(result.stderr, read_metrics(folder), calls)


@pytest.fixture
def host(tmp_path):
    if not (STAND_INS / "lib").exists():
        pytest.skip("the CUDA backend is not built here")
    return Host(tmp_path)
