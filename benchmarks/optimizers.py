"""Trains one small Llama with AdamW and with Muon, at three rates each, and draws each one's best curve.

    python benchmarks/optimizers.py TEXT [--steps 1000] [--picture optimizers.svg]

Each then runs once more at its best rate, with all of its state in bfloat16. Needs what convergence.py needs.
"""

import argparse
import shlex
from pathlib import Path

from convergence import BATCH, MODEL, SEQ_LEN, WARMUP, WINDOW, smoothed
from jobs import build, run_titan
from matplotlib import pyplot

RATES = (1e-3, 3e-3, 1e-2)


def train(flags: str) -> list[float]:
    return smoothed([line["loss"] for line in run_titan(1, flags).metrics])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a corpus, which is read with the byte tokenizer")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--picture", type=Path, default=Path("optimizers.svg"))
    arguments = parser.parse_args()
    build()
    job = (
        f"{MODEL} --job.device={arguments.device} --training.dataset_path={shlex.quote(str(arguments.text))} "
        f"--training.seq_len={SEQ_LEN} --training.batch_size={BATCH} --training.steps={arguments.steps} "
        f"--training.warmup_steps={WARMUP} --training.compile"
    )
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 4))
    print(
        "| |", " | ".join(f"{rate:g}" for rate in RATES), "| The best, in bfloat16 |\n|---|---|---|---|---|"
    )
    for name in ("AdamW", "Muon"):
        flags = {rate: f"{job} --optimizer.name={name} --optimizer.lr={rate}" for rate in RATES}
        curves = {rate: train(flags[rate]) for rate in RATES}
        _, best = min((curve[-1], rate) for rate, curve in curves.items())
        narrow = train(f"{flags[best]} --training.dtype=bfloat16")
        print(f"| {name} |", " | ".join(f"{curve[-1]:.3f}" for curve in (*curves.values(), narrow)), "|")
        steps = range(WINDOW, arguments.steps + 1)
        axes.plot(steps, curves[best][WINDOW - 1 :], label=f"{name} at {best:g}")
    axes.set(xlabel="step", ylabel=f"loss, mean of {WINDOW} steps")
    axes.legend()
    figure.savefig(arguments.picture, bbox_inches="tight", metadata={"Date": None})


if __name__ == "__main__":
    main()
