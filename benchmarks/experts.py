"""Measures training a mixture of experts beside each of transformers' ways to run experts.

    python benchmarks/experts.py [--device cuda]

It needs torch, transformers and peft, and prints a table of docs/performance.md. The models have random
weights, and both sides train them on the same packed examples without a balance loss. Each of transformers'
ways runs once; the fastest then takes turns with ours, and the speed-up is the median of the pairs'.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from fine_tuning import write_examples
from jobs import KEEP_HEAP, build, measure, run_titan
from speed import rate, speed_up

# The third way, batched_mm, copies an expert's weights for each of its tokens.
WAYS = ("eager", "grouped_mm")
SHARED = {
    "hidden_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
}
MODELS = {
    "Qwen3-MoE, 8 of 64 experts of width 192": (
        "qwen3_moe",
        {"num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 192, "norm_topk_prob": True},
    ),
    "Mixtral, 2 of 8 experts of width 1,792": ("mixtral", {"intermediate_size": 1792}),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seq_len", type=int, default=2048)
    parser.add_argument("--pairs", type=int, default=3, help="runs of each side")
    arguments = parser.parse_args()
    build()
    peer = [sys.executable, str(Path(__file__).with_name("peft_peer.py"))]
    print("| Model | Tokens/s | transformers | Its fastest way | Speed-up | Losses within |")
    print("|---" * 6 + "|")
    for name, (family, sizes) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(family, **SHARED, **sizes)
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(f"{folder}/model")
            write_examples(Path(folder, "examples.jsonl"), arguments.seq_len)
            flags = (
                f"--checkpoint.initial_load_path={folder}/model --job.device={arguments.device} "
                f"--training.dataset_path={folder}/examples.jsonl --training.seq_len={arguments.seq_len} "
                "--optimizer.lr=1e-6 --lora.rank=0"
            )
            precision = "float32" if arguments.device == "cpu" else "bfloat16"
            ours_only = (
                f"--training.mixed_precision_param={precision} --training.compile --training.batch_size=1 "
                "--training.warmup_steps=0 --lr_scheduler.min_lr_factor=1 --moe.aux_loss_weight=0"
            )
            _, best = max(
                (measure(peer, f"{flags} --experts={way}", KEEP_HEAP).tokens_per_second, way) for way in WAYS
            )
            ours, theirs = [], []
            for _ in range(arguments.pairs):
                ours.append(run_titan(1, f"{flags} {ours_only}"))
                theirs.append(measure(peer, f"{flags} --experts={best}", KEEP_HEAP))
        error = max(
            abs(a["loss"] - b["loss"]) for a, b in zip(ours[0].metrics, theirs[0].metrics, strict=True)
        )
        speeds = f"{rate(ours):,.0f} | {rate(theirs):,.0f} | `{best}` | {speed_up(ours, theirs)}"
        print(f"| {name} | {speeds} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
