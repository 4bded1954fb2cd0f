"""Measures full and LoRA tuning beside transformers with peft, on the same packed examples.

    python benchmarks/fine_tuning.py [--model HuggingFaceTB/SmolLM2-135M-Instruct] [--device cuda]

It needs torch, transformers and peft, and prints a table of docs/performance.md. The two sides take turns,
and the speed-up is the median of the pairs'. Memory is the peak resident size on the CPU, and allocated
device memory on a GPU.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
from pathlib import Path

from jobs import KEEP_HEAP, build, measure, run_titan
from speed import MIB, rate, speed_up

STEPS = 6
EXAMPLES_PER_SEQUENCE = 6


def write_examples(path: Path, seq_len: int) -> None:
    """They fill each sequence exactly, so any packer that keeps their order makes the same batches."""
    generator = random.Random(0)
    with path.open("w") as file:
        for _ in range(STEPS):
            cuts = sorted(generator.sample(range(8, seq_len - 8, 8), EXAMPLES_PER_SEQUENCE - 1))
            for begin, end in itertools.pairwise([0, *cuts, seq_len + 1]):
                ids = generator.choices(range(1000), k=end - begin)
                prompt = len(ids) // 3
                print(json.dumps({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seq_len", type=int, default=1024)
    parser.add_argument("--pairs", type=int, default=3, help="runs of each side")
    arguments = parser.parse_args()
    device = arguments.device
    build()
    peer = [sys.executable, str(Path(__file__).with_name("peft_peer.py"))]
    print("| Tuning | Tokens/s | transformers | Speed-up | MiB | transformers | Ratio | Losses within |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        write_examples(Path(folder, "examples.jsonl"), arguments.seq_len)
        for name, rank in (("Full", 0), ("LoRA, rank 16", 16)):
            flags = (
                f"--checkpoint.initial_load_path={arguments.model} --job.device={device} "
                f"--training.dataset_path={folder}/examples.jsonl --lora.rank={rank} "
                f"--training.seq_len={arguments.seq_len} --optimizer.lr=1e-6"
            )
            precision = "float32" if device == "cpu" else "bfloat16"
            ours_only = (
                f"--training.mixed_precision_param={precision} --training.compile --training.batch_size=1 "
                "--training.warmup_steps=0 --lr_scheduler.min_lr_factor=1"
            )
            ours, theirs = [], []
            for _ in range(arguments.pairs):
                ours.append(run_titan(1, f"{flags} {ours_only}"))
                theirs.append(measure(peer, flags, KEEP_HEAP))
            lean = measure(peer, flags, {})  # a heap that is kept is faster, but larger
            own, other = (
                min(run.peak_bytes(device) for run in runs) / MIB for runs in (ours, [*theirs, lean])
            )
            error = max(
                abs(a["loss"] - b["loss"]) for a, b in zip(ours[0].metrics, theirs[0].metrics, strict=True)
            )
            speeds = f"{rate(ours):,.0f} | {rate(theirs):,.0f} | {speed_up(ours, theirs)}"
            print(
                f"| {name} | {speeds} | {own:,.0f} | {other:,.0f} | {own / other:.2f} | {error:.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
