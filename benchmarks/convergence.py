"""Trains one small Llama in several ways from the same weights and tokens, and draws the loss curves.

    python benchmarks/convergence.py TEXT [--steps 1000] [--picture convergence.svg]

The reference is the Llama of `transformers` under PyTorch's AdamW, so it shares no code with ours. Needs
torch, transformers and matplotlib. Exits with 1 if a final loss is more than 1% from the reference's.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from jobs import TITAN, build, run_titan
from matplotlib import pyplot
from torch.nn import functional
from transformers import AutoModelForCausalLM

BATCH, SEQ_LEN, LEARNING_RATE, WARMUP = 8, 128, 1e-3, 100
WINDOW = 50  # steps in a smoothed loss
MODEL = "--model.dim=128 --model.n_layers=4 --model.n_heads=4 --model.n_kv_heads=2 --model.ffn_dim=384"
REFERENCE = "PyTorch, float32"
# Each with its ranks, how many of those are data-parallel, and its flags.
RUNS = {
    "float32": (1, 1, "--training.mixed_precision_param=float32"),
    "bfloat16": (1, 1, "--training.mixed_precision_param=bfloat16"),
    "bfloat16, reduced in bfloat16, FSDP 2": (2, 2, "--training.mixed_precision_reduce=bfloat16"),
    "float8 with the output layer": (1, 1, "--float8.enable_float8_linear --float8.include_output"),
    "float8, FSDP 2 x TP 2 x PP 2": (
        8,
        2,
        "--float8.enable_float8_linear "
        "--parallelism.tensor_parallel_degree=2 --parallelism.pipeline_parallel_degree=2",
    ),
}


def export_initial_weights(flags: str, folder: Path) -> Path:
    run_titan(1, f"{flags} --job.dump_folder={folder} --checkpoint.create_seed_checkpoint")
    subprocess.run([TITAN, "export", folder / "checkpoint" / "step-0", folder / "model"], check=True)
    return folder / "model"


def train_in_pytorch(weights: Path, text: Path, steps: int) -> list[float]:
    command = [str(TITAN), "tokenize", f"--training.dataset_path={text}", "--print"]
    documents = subprocess.check_output(command).splitlines()
    stream = torch.tensor([token for document in documents for token in json.loads(document)])
    batches = stream[torch.arange(steps * BATCH * (SEQ_LEN + 1)) % len(stream)].view(steps, BATCH, -1)
    model = AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), eps=1e-8, weight_decay=0.1)
    losses = []
    for step, batch in enumerate(batches, 1):
        share = step / (WARMUP + 1) if step <= WARMUP else (steps + 1 - step) / (steps - WARMUP)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * share
        logits = model(batch[:, :-1], use_cache=False).logits
        loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def smoothed(losses: list[float]) -> list[float]:
    return [statistics.fmean(losses[max(0, end - WINDOW) : end]) for end in range(1, len(losses) + 1)]


def draw(curves: dict[str, list[float]], picture: Path) -> None:
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, (above, below) = pyplot.subplots(2, sharex=True, figsize=(8, 5.5), height_ratios=(2, 1))
    reference = smoothed(curves[REFERENCE])
    steps = range(1, len(reference) + 1)
    above.plot(steps, reference, label=REFERENCE, color="lightgray", linewidth=6)
    for name in RUNS:
        curve = smoothed(curves[name])
        above.plot(steps, curve, label=name, linewidth=1)
        below.plot(steps, [100 * (a / b - 1) for a, b in zip(curve, reference, strict=True)], linewidth=1)
    above.set(ylabel=f"loss, mean of {WINDOW} steps")
    above.legend()
    below.set(xlabel="step", ylabel="% above PyTorch")
    below.grid(axis="y", alpha=0.3)
    figure.savefig(picture, bbox_inches="tight", metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a corpus, which is read with the byte tokenizer")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="ours; PyTorch uses the CPU")
    parser.add_argument("--picture", type=Path, default=Path("convergence.svg"))
    arguments = parser.parse_args()
    build()
    flags = (
        f"{MODEL} --job.device={arguments.device} --training.dataset_path={shlex.quote(str(arguments.text))} "
        f"--training.seq_len={SEQ_LEN} --training.steps={arguments.steps} --training.warmup_steps={WARMUP} "
        f"--optimizer.lr={LEARNING_RATE} --training.compile"
    )
    with tempfile.TemporaryDirectory() as folder:
        weights = export_initial_weights(flags, Path(folder))
        curves = {REFERENCE: train_in_pytorch(weights, arguments.text, arguments.steps)}
    for name, (ranks, replicas, more) in RUNS.items():
        run = run_titan(ranks, f"{flags} --training.batch_size={BATCH // replicas} {more}")
        curves[name] = [line["loss"] for line in run.metrics]
    draw(curves, arguments.picture)

    finals = {name: statistics.fmean(losses[-WINDOW:]) for name, losses in curves.items()}
    differences = {name: final / finals[REFERENCE] - 1 for name, final in finals.items()}
    print(f"| Run | First loss | Mean of the last {WINDOW} | Above PyTorch |\n|---|---|---|---|")
    for name, final in finals.items():
        print(f"| {name} | {curves[name][0]:.4f} | {final:.4f} | {differences[name]:+.3%} |")
    return 0 if all(abs(difference) <= 0.01 for difference in differences.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
