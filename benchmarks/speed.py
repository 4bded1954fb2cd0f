"""Measures speed and memory, beside PyTorch in the same run, and prints the tables of docs/performance.md.

    python benchmarks/speed.py [--device cuda] [TABLE ...]

Only the table `pytorch` needs torch. The two sides of a ratio take turns, and the ratio is the median of the
pairs'. Memory is the largest process's peak resident size on the CPU, and allocated device memory on a GPU.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Callable, Iterator

from jobs import Run, build, run_pytorch, run_titan

MIB = 1 << 20
COMPILE = "--training.compile"
FLOAT32 = "--training.mixed_precision_param=float32"
BFLOAT16 = "--training.mixed_precision_param=bfloat16"
FLOAT8 = f"{BFLOAT16} --float8.enable_float8_linear"

TINY = "--model.dim=128 --model.n_layers=4 --model.n_heads=4 --model.n_kv_heads=4 --model.ffn_dim=384"
DEBUG = "--model.flavor=debugmodel --model.vocab_size=2256"
WIDE = (
    "--model.dim=768 --model.n_layers=6 --model.n_heads=12 --model.n_kv_heads=4 --model.ffn_dim=2048 "
    "--model.vocab_size=32000"
)

Table = Iterator[tuple[str, ...]]  # the first row is the heading


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    model: str
    batch: int  # of the whole job
    seq_len: int
    ranks: int = 1


SMALL = Case("small: 8M parameters, 8 x 256 tokens", DEBUG, 8, 256)
LARGE = Case("wide: 87M parameters, 2 x 512", WIDE, 2, 512)
GPU_CASES = [
    Case("1B, 1 x 8192 tokens", "--model.flavor=1B", 1, 8192),
    Case("8 blocks of the 8B, 1 x 8192", "--model.flavor=8B --model.n_layers=8", 1, 8192),
]
BESIDE_PYTORCH = {
    "cpu": [
        SMALL,
        Case("long: 8M parameters, 1 x 2048", DEBUG, 1, 2048),
        LARGE,
        dataclasses.replace(SMALL, name="small, FSDP on 2 ranks", ranks=2),
        dataclasses.replace(SMALL, name="small, FSDP on 8 ranks", ranks=8),
    ],
    "cuda": GPU_CASES,
}
SIZES = {"cpu": [Case("tiny: 1M parameters, 8 x 256 tokens", TINY, 8, 256), SMALL, LARGE], "cuda": GPU_CASES}


@dataclasses.dataclass(frozen=True)
class Bench:
    device: str
    pairs: int

    @property
    def precision(self) -> str:
        return FLOAT32 if self.device == "cpu" else BFLOAT16

    def flags(self, case: Case, more: str, steps: int = 7) -> str:
        return (
            f"--job.device={self.device} {case.model} --training.batch_size={case.batch // case.ranks} "
            f"--training.seq_len={case.seq_len} --training.steps={steps} {more}"
        )

    def titan(self, case: Case, more: str, steps: int = 7) -> Run:
        return run_titan(case.ranks, self.flags(case, more, steps))

    def pytorch(self, case: Case, more: str) -> Run:
        return run_pytorch(case.ranks, self.flags(case, more))

    def in_turns(self, *sides: tuple[Callable[[Case, str], Run], Case, str]) -> list[list[Run]]:
        turns = [[run(case, flags) for run, case, flags in sides] for _ in range(self.pairs)]
        return [list(runs) for runs in zip(*turns, strict=True)]

    def mib(self, runs: list[Run]) -> float:
        """The least, since a run that finds the kernel cache cold also counts the compiler."""
        return min(run.peak_bytes(self.device) for run in runs) / MIB


def rate(runs: list[Run]) -> float:
    return statistics.median(run.tokens_per_second for run in runs)


def speed_up(runs: list[Run], baseline: list[Run]) -> str:
    ratios = (a.tokens_per_second / b.tokens_per_second for a, b in zip(runs, baseline, strict=True))
    return f"{statistics.median(ratios):.2f}"


def beside_pytorch(bench: Bench) -> Table:
    yield "Case", "Tokens/s", "PyTorch eager", "PyTorch compiled", "Speed-up", "MiB", "PyTorch's least"
    compiling = f"{bench.precision} {COMPILE}"
    for case in BESIDE_PYTORCH[bench.device]:
        ours, eager, compiled = bench.in_turns(
            (bench.titan, case, compiling),
            (bench.pytorch, case, bench.precision),
            (bench.pytorch, case, compiling),
        )
        rates = (f"{rate(runs):,.0f}" for runs in (ours, eager, compiled))
        memory = (f"{bench.mib(runs):,.0f}" for runs in (ours, eager + compiled))
        yield case.name, *rates, speed_up(ours, max(eager, compiled, key=rate)), *memory


def compiled_beside_eager(bench: Bench) -> Table:
    yield "Case", "Precision", "Eager tokens/s", "Compiled", "Speed-up", "Eager MiB", "Compiled"
    precisions = {"float32": FLOAT32, "bfloat16": BFLOAT16, "float8": FLOAT8}
    for case in SIZES[bench.device]:
        for name, flags in precisions.items():
            if bench.device == "cuda" and flags == FLOAT32:
                continue
            both = bench.in_turns((bench.titan, case, flags), (bench.titan, case, f"{flags} {COMPILE}"))
            rates = (f"{rate(runs):,.0f}" for runs in both)
            memory = (f"{bench.mib(runs):,.0f}" for runs in both)
            yield case.name, name, *rates, speed_up(both[1], both[0]), *memory


def memory_by_length(bench: Bench) -> Table:
    yield "Sequence length", "MiB", "KiB for each token added"
    previous = None
    for length in (2560, 5120, 10240, 20480):
        mib = bench.mib([bench.titan(Case("", DEBUG, 1, length), bench.precision, steps=1)])
        growth = f"{(mib - previous) * 1024 / (length / 2):.1f}" if previous else ""
        yield f"{length:,}", f"{mib:,.0f}", growth
        previous = mib


def memory_by_steps(bench: Bench) -> Table:
    yield "Steps", "Resident MiB"
    for steps in (50, 1000):
        run = bench.titan(Case("", TINY, 2, 64, ranks=2), bench.precision, steps)
        yield f"{steps:,}", f"{run.resident_bytes / MIB:.1f}"


def warm_start(bench: Bench) -> Table:
    yield "Ranks", "Seconds to launch, train one step and exit"
    for ranks in (1, 8) if bench.device == "cpu" else (1,):
        case = Case("", "--model.flavor=debugmodel", ranks, 128, ranks)
        runs = [bench.titan(case, f"{FLOAT8} {COMPILE}", steps=1) for _ in range(1 + bench.pairs)]
        yield str(ranks), f"{statistics.median(run.seconds for run in runs[1:]):.2f}"


TABLES = {
    "pytorch": beside_pytorch,
    "compile": compiled_beside_eager,
    "length": memory_by_length,
    "steps": memory_by_steps,
    "start": warm_start,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}; by default all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--pairs", type=int, default=3, help="runs of each side")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(unknown)}")
    build()
    for name in arguments.tables or TABLES:
        for index, row in enumerate(TABLES[name](Bench(arguments.device, arguments.pairs))):
            print(f"| {' | '.join(row)} |", flush=True)
            if index == 0:
                print("|---" * len(row) + "|")
        print()


if __name__ == "__main__":
    main()
