"""Prints the errors of `titan plan`'s time estimate as Markdown tables. Needs a built product.

python3 benchmarks/plan_errors.py cpu         # against training on this host, which should be idle
python3 benchmarks/plan_errors.py published   # against torchtitan's published runs on GPUs
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TITAN = ROOT / "build" / "bin" / "titan"
MPIRUN = ROOT / "scripts" / "mpirun.sh"

TP = "--parallelism.tensor_parallel_degree="
CP = "--parallelism.context_parallel_degree="
PP = "--parallelism.pipeline_parallel_degree="
REPLICAS = "--parallelism.data_parallel_replicate_degree="
SCHEDULE = "--parallelism.pipeline_parallel_schedule="
MICROBATCHES = "--parallelism.pipeline_parallel_microbatches="
BATCH = "--training.batch_size="
ASYNC = "--parallelism.enable_async_tensor_parallel"
COMPILE = "--training.compile"
BFLOAT16 = "--training.mixed_precision_param=bfloat16"
FLOAT8 = (
    "--float8.enable_float8_linear --float8.enable_fsdp_float8_all_gather "
    "--float8.precompute_float8_dynamic_scale_for_fsdp"
)
NO_AC = "--activation_checkpoint.mode=none"
FULL_AC = "--activation_checkpoint.mode=full"
OP_AC = "--activation_checkpoint.mode=selective --activation_checkpoint.selective_ac_option=op"

CPU_JOB = (
    "--job.device=cpu --model.dim=512 --model.n_layers=4 --model.n_heads=8 --model.n_kv_heads=4 "
    "--model.ffn_dim=1536 --model.vocab_size=2048 --training.seq_len=256 --training.global_batch_size=8 "
    f"--training.mixed_precision_param=float32 --training.steps=8 --metrics.log_freq=1 {NO_AC}"
)
NARROW = (
    "--model.dim=256 --model.n_layers=6 --model.ffn_dim=768 --model.vocab_size=512 --training.seq_len=512"
)
CPU_LAYOUTS = [
    ("one rank", 1, f"{BATCH}8"),
    ("one rank, compiled, full recomputation", 1, f"{BATCH}8 {COMPILE} {FULL_AC}"),
    ("FSDP 2", 2, f"{BATCH}4"),
    ("FSDP 2, 4 accumulated", 2, f"{BATCH}1"),
    ("FSDP 2, bfloat16, compiled", 2, f"{BATCH}4 {BFLOAT16} {COMPILE}"),
    ("FSDP 2, float8", 2, f"{BATCH}4 {BFLOAT16} {FLOAT8}"),
    ("DDP 2", 2, f"{BATCH}4 {REPLICAS}2"),
    ("TP 2", 2, f"{BATCH}8 {TP}2"),
    ("CP 2", 2, f"{BATCH}8 {CP}2"),
    ("PP 2, GPipe, 2 microbatches", 2, f"{BATCH}8 {PP}2 {SCHEDULE}gpipe {MICROBATCHES}2"),
    ("PP 2, 1F1B, 8 microbatches", 2, f"{BATCH}8 {PP}2"),
    ("PP 2, ZBV, 4 microbatches", 2, f"{BATCH}8 {PP}2 {SCHEDULE}zbv_zero_bubble {MICROBATCHES}4"),
    ("FSDP 2 x TP 2", 4, f"{BATCH}4 {TP}2"),
    ("PP 2 x FSDP 2 x TP 2", 8, f"{BATCH}4 {PP}2 {TP}2"),
    ("narrow model: FSDP 2, selective recomputation", 2, f"{NARROW} {BATCH}4 {OP_AC}"),
    ("narrow model: TP 2, async", 2, f"{NARROW} {BATCH}8 {TP}2 {ASYNC}"),
    ("narrow model: PP 2, interleaved", 2, f"{NARROW} {BATCH}8 {PP}2 {SCHEDULE}interleaved_1f1b"),
]


class Published(NamedTuple):
    name: str
    hardware: str
    ranks: int
    flags: str
    tokens_per_second: int  # per GPU


def published_runs() -> Iterator[Published]:
    """From torchtitan's benchmarks/ folder, and its docs/performance.md of 2024 for the A100s."""
    h100 = str(ROOT / "benchmarks" / "h100_500w.json")
    llama3 = "--model.name=llama3 --training.seq_len=8192 --model.flavor="
    fast = f"{COMPILE} {FLOAT8}"
    small = f"{llama3}8B {BATCH}2 {OP_AC}"
    for ranks, rates in ((8, (5762, 6667, 8532)), (128, (5605, 6514, 8380))):
        modes = (("eager", ""), ("compiled", COMPILE), ("float8", fast))
        for (mode, flags), rate in zip(modes, rates, strict=True):
            yield Published(f"8B, FSDP {ranks}, {mode}", h100, ranks, f"{small} {flags}", rate)
    medium = f"{llama3}70B {BATCH}16 {TP}8 {FULL_AC} {fast}"
    yield Published("70B, FSDP 32 x TP 8, float8", h100, 256, medium, 829)
    yield Published("the same with async TP", h100, 256, f"{medium} {ASYNC}", 876)
    # The report gives no number of microbatches. torchtitan's default was then the pipeline's degree.
    large = f"{llama3}405B {BATCH}32 {TP}8 {PP}8 {FULL_AC} {fast} {ASYNC}"
    for count in (8, 32):
        for schedule, rate in (("1f1b", 100), ("interleaved_1f1b", 128)):
            name = f"405B, FSDP 8 x TP 8 x PP 8, {schedule}, {count} microbatches"
            yield Published(name, h100, 512, f"{large} {SCHEDULE}{schedule} {MICROBATCHES}{count}", rate)
    for degree, rate in ((1, 3890), (2, 2540), (4, 1071), (8, 548)):
        flags = f"{llama3}8B {BATCH}1 {FULL_AC} {fast} {CP}{degree} --training.seq_len={32768 * degree}"
        yield Published(f"8B, {32 * degree}K tokens, CP {degree}, float8", h100, 8, flags, rate)
    yield Published("8B, FSDP 64, eager", "A100", 64, f"{llama3}8B {BATCH}1 {OP_AC}", 2973)
    yield Published("70B, FSDP 64, eager", "A100", 64, f"{llama3}70B {BATCH}1 {FULL_AC}", 331)
    yield Published("8B, FSDP 32, float8", "H200", 32, f"{small} {fast}", 10938)


def run(*command: object, **variables: str) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")


def estimated_rate(folder: Path, hardware: object, ranks: int, flags: str) -> float:
    options = (f"--ranks={ranks}", f"--job.dump_folder={folder}", f"--memory_estimation.hardware={hardware}")
    run(TITAN, "plan", *options, *flags.split(), NGPU="8")
    return float(json.loads((folder / "plan.json").read_text())["estimate"]["tokens_per_second"])


def measured_rate(folder: Path, ranks: int, flags: str) -> float:
    """The median, without the first two steps and the last, which has no step behind it to prepare."""
    run(
        MPIRUN,
        ranks,
        TITAN,
        "train",
        f"--job.dump_folder={folder}",
        "--checkpoint.enable_checkpoint=false",
        *flags.split(),
    )
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return float(statistics.median(json.loads(line)["tokens_per_second"] for line in lines[2:-1]))


def print_table(heading: str, rows: Iterator[tuple[str, float, float]]) -> None:
    print(f"| {heading} | Estimated | Error |\n|---|---:|---:|---:|")
    errors = []
    for name, true, estimate in rows:
        errors.append(abs(estimate / true - 1))
        print(f"| {name} | {true:,.0f} | {estimate:,.0f} | {estimate / true - 1:+.0%} |", flush=True)
    print(f"\nMean absolute error {statistics.mean(errors):.1%}, largest {max(errors):.1%}.")


def cpu_rows(folder: Path) -> Iterator[tuple[str, float, float]]:
    profile = folder / "profile.json"
    run(MPIRUN, 2, TITAN, "doctor", "--job.device=cpu", f"--profile={profile}")
    print(profile.read_text(), file=sys.stderr)
    for number, (name, ranks, flags) in enumerate(CPU_LAYOUTS):
        job = f"{CPU_JOB} {flags}"
        yield (
            name,
            measured_rate(folder / str(number), ranks, job),
            estimated_rate(folder, profile, ranks, job),
        )


def published_rows(folder: Path) -> Iterator[tuple[str, float, float]]:
    for name, hardware, ranks, flags, rate in published_runs():
        label = name if hardware.endswith(".json") else f"{hardware}: {name}"
        yield label, rate, estimated_rate(folder, hardware, ranks, flags) / ranks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("against", choices=("cpu", "published"))
    against = parser.parse_args().against
    with tempfile.TemporaryDirectory() as folder:
        if against == "cpu":
            print_table("Layout | Measured tokens/s", cpu_rows(Path(folder)))
        else:
            print_table("Run | Published tokens/s per GPU", published_rows(Path(folder)))


if __name__ == "__main__":
    main()
