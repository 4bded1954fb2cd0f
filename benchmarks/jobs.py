"""Runs jobs for the benchmarks, ours and PyTorch's alike, and measures them from outside."""

import dataclasses
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TITAN = ROOT / "build" / "bin" / "titan"

# Without these, glibc returns PyTorch's tensors to the kernel and faults them in again at every step.
KEEP_HEAP = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(1 << 32))


@dataclasses.dataclass(frozen=True)
class Run:
    metrics: list[dict[str, float]]
    seconds: float
    resident_bytes: int  # the peak of the largest process

    @property
    def tokens_per_second(self) -> float:
        """The median over the steps after the second."""
        return statistics.median(line["tokens_per_second"] for line in self.metrics[2:])

    def peak_bytes(self, device: str) -> float:
        return self.resident_bytes if device == "cpu" else self.metrics[-1]["peak_memory_bytes"]


def measure(command: list[str], flags: str, variables: dict[str, str]) -> Run:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [*command, f"--job.dump_folder={folder}", "--metrics.log_freq=1", *shlex.split(flags)]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **variables})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{shlex.join(command)} failed:\n{log.read()[-2000:]}")
        metrics = Path(folder, "metrics.jsonl")
        lines = metrics.read_text().splitlines() if metrics.exists() else []
    return Run([json.loads(line) for line in lines], seconds, 1024 * usage.ru_maxrss)


def run_titan(ranks: int, flags: str) -> Run:
    launcher = [str(ROOT / "scripts" / "mpirun.sh"), str(ranks)]
    options = ["--activation_checkpoint.mode=none", "--checkpoint.enable_checkpoint=false"]
    return measure([*launcher, str(TITAN), "train", *options], flags, {})


def run_pytorch(ranks: int, flags: str) -> Run:
    peer = ROOT / "benchmarks" / "pytorch_peer.py"
    return measure([sys.executable, str(peer), f"--ranks={ranks}"], flags, KEEP_HEAP)


def build() -> None:
    subprocess.run([ROOT / "run_llama_train.sh", "--help"], stdout=subprocess.DEVNULL, check=True)
