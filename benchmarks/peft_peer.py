"""The jobs of fine_tuning.py and experts.py in transformers and peft, eager as in their Trainer.

It takes titan's flags.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import peft
import torch
import transformers


def packed(path: Path, tokens: int) -> Iterator[dict[str, list[int]]]:
    """Positions that start again tell transformers where each example begins."""
    batch: dict[str, list[int]] = {}
    for example in map(json.loads, path.read_text().splitlines()):
        example["position_ids"] = list(range(len(example["input_ids"])))
        batch = {key: batch.get(key, []) + values for key, values in example.items()}
        if len(batch["input_ids"]) == tokens:
            yield batch
            batch = {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint.initial_load_path", dest="model")
    parser.add_argument("--training.dataset_path", dest="data", type=Path)
    parser.add_argument("--training.seq_len", dest="seq_len", type=int)
    parser.add_argument("--job.dump_folder", dest="folder", type=Path)
    parser.add_argument("--job.device", dest="device")
    parser.add_argument("--lora.rank", dest="rank", type=int)
    parser.add_argument("--optimizer.lr", dest="lr", type=float)
    parser.add_argument("--experts", help="transformers' experts_implementation")
    job, _ = parser.parse_known_args()
    on_gpu = job.device == "cuda"

    dtype = torch.bfloat16 if on_gpu and job.rank > 0 else torch.float32
    options = {"experts_implementation": job.experts} if job.experts else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=dtype, **options).to(
        job.device
    )
    if job.rank > 0:
        model = peft.get_peft_model(
            model, peft.LoraConfig(r=job.rank, lora_alpha=2 * job.rank, target_modules="all-linear")
        )
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, job.lr, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    with (job.folder / "metrics.jsonl").open("w") as metrics:
        for batch in packed(job.data, job.seq_len + 1):
            started = time.perf_counter()
            inputs = {key: torch.tensor([values[:-1]], device=job.device) for key, values in batch.items()}
            inputs["shift_labels"] = torch.tensor([batch["labels"][1:]], device=job.device)
            with torch.autocast(job.device, torch.bfloat16, enabled=on_gpu):
                loss = model(**inputs, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            line = {
                "loss": loss.item(),
                "peak_memory_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0,
            }
            print(
                json.dumps(line | {"tokens_per_second": job.seq_len / (time.perf_counter() - started)}),
                file=metrics,
            )


if __name__ == "__main__":
    main()
