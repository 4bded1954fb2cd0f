"""Takes a real pretrained model through titan and back, with transformers as the judge.

    PYTHON tests/pretrained/round_trip.py [--model=REPO_OR_FOLDER] [--ranks=4]

PYTHON needs torch and transformers. The default model is a download of 260 MiB, and the run needs about 8 GiB
of memory and 3 GiB of disk, so ./run_tests.sh leaves this out. All of it runs on the CPU: titan in
float32, and the reference in float64.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
TITAN = ROOT / "build/bin/titan"
SEQ_LEN = 64
STEPS = 3
LEARNING_RATE = 1e-4
MAX_NORM = 1.0
LOSS_TOLERANCE = 1e-4


def output_of(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def require(holds, finding):
    print(f"{'ok' if holds else 'FAILED':6} {finding}", flush=True)
    if not holds:
        raise SystemExit(1)


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float64, output_loading_info=True
    )
    require(not any(report.values()), f"transformers loads every weight of {folder}")
    return model


def ids_of(tokenizer, texts):
    return [[*document, tokenizer.eos_token_id] for document in tokenizer(texts)["input_ids"]]


def logits_and_loss(model, batch):
    logits = model(batch[:, :-1]).logits
    return logits, torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())


def train(model, batches):
    """As titan does with the options below. Returns each step's loss."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.95), weight_decay=0.1)
    losses = []
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        _, loss = logits_and_loss(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def titan_losses(ranks, dump_folder, *flags):
    output_of(
        *(ROOT / "scripts/mpirun.sh", ranks, TITAN, "train", f"--job.dump_folder={dump_folder}", *flags),
        *("--job.device=cpu", "--training.mixed_precision_param=float32", "--metrics.log_freq=1"),
        *(f"--training.seq_len={SEQ_LEN}", "--training.warmup_steps=0", f"--training.max_norm={MAX_NORM}"),
    )
    return [json.loads(line)["loss"] for line in (dump_folder / "metrics.jsonl").read_text().splitlines()]


def starting_from(folder, corpus):
    return [f"--checkpoint.initial_load_path={folder}", f"--training.dataset_path={corpus}"]


def require_same_loss(what, ours, theirs):
    finding = f"{what}: titan {ours:.6f}, transformers {theirs:.6f}, difference {abs(ours - theirs):.1e}"
    require(abs(ours - theirs) < LOSS_TOLERANCE, finding)


def round_trip(original, ranks, work):
    end = transformers.AutoTokenizer.from_pretrained(original).eos_token  # which may be its class's default
    original_tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(original, eos_token=end)
    # Without the names of special tokens, which transformers would all take for those tokens.
    texts = [page.read_text().replace("<", "< ") for page in sorted((ROOT / "docs").glob("*.md"))]
    if original_tokenizer.chat_template:
        chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
        texts.append("Chat: " + original_tokenizer.apply_chat_template(chat, tokenize=False))
    corpus = work / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))

    def require_same_ids(folder, tokenizer):
        printed = output_of(TITAN, "tokenize", *starting_from(folder, corpus), "--print")
        ids = [json.loads(line) for line in printed.splitlines()]
        require(ids == ids_of(tokenizer, texts), f"{sum(map(len, ids))} ids are those of {folder}")
        return ids

    # AutoTokenizer may rebuild a pipeline from the class's name, and not follow the model's tokenizer.json.
    ids = require_same_ids(original, original_tokenizer)
    tokens = torch.tensor([token for document in ids for token in document])
    batches = tokens[: STEPS * ranks * (SEQ_LEN + 1)].view(STEPS, ranks, SEQ_LEN + 1)

    ours = titan_losses(
        *(ranks, work / "run", *starting_from(original, corpus), "--training.batch_size=1"),
        *(f"--training.steps={STEPS}", f"--optimizer.lr={LEARNING_RATE}", "--checkpoint.enable_checkpoint"),
    )
    model = load(original)
    with torch.no_grad():
        logits_before, _ = logits_and_loss(model, batches[0])
    for step, losses in enumerate(zip(ours, train(model, batches), strict=True), 1):
        require_same_loss(f"step {step} on {ranks} ranks", *losses)

    exported = work / "exported"
    output_of(
        TITAN, "export", work / f"run/checkpoint/step-{STEPS}", exported, "--checkpoint.export_dtype=float32"
    )
    exported_ids = require_same_ids(exported, transformers.AutoTokenizer.from_pretrained(exported))
    require(exported_ids == ids, "the export's ids are the original's")
    for kind in (transformers.AutoConfig, transformers.GenerationConfig):
        before, after = (kind.from_pretrained(folder).to_dict() for folder in (original, exported))
        changed = {key for key in before if before[key] != after.get(key)} - {"dtype", "_name_or_path"}
        require(not changed, f"the export changes {changed or 'nothing'} in the {kind.__name__}")
    with torch.no_grad():
        expected, _ = logits_and_loss(model, batches[0])
        logits, loss = logits_and_loss(load(exported), batches[0])
    error, moved = (logits - expected).abs().max(), (expected - logits_before).abs().max()
    finding = f"the export's logits are within {error:.1e} of PyTorch's, which training moved by {moved:.1f}"
    require(error < moved / 1000, finding)

    flags = [f"--training.batch_size={ranks}", "--training.steps=1", "--optimizer.lr=0"]
    (again,) = titan_losses(1, work / "again", *starting_from(exported, corpus), *flags)
    require_same_loss("the export, on the first batch", again, loss.item())
    require(again < ours[0], f"training lowered that loss from {ours[0]:.6f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--ranks", type=int, default=4)
    options = parser.parse_args()
    folder = (
        options.model if Path(options.model).is_dir() else output_of(TITAN, "download", options.model).strip()
    )
    with tempfile.TemporaryDirectory() as work:
        round_trip(Path(folder), options.ranks, Path(work))


if __name__ == "__main__":
    main()
