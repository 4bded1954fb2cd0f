"""Fine-tuning and scoring, with transformers, peft and lm-evaluation-harness as the judges.

    PYTHON -m tests.pretrained.fine_tuning

PYTHON needs those three and torch, and two models are downloaded, so ./run_tests.sh leaves this out. All of
it runs on the CPU: titan in float32, and the references' training in float64.
"""

import json
import random
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks.hellaswag.utils import preprocess

from tests.families.record import RECORDINGS, write_model
from tests.pretrained.round_trip import ROOT, TITAN, output_of, require

FLOAT32 = ("--job.device=cpu", "--training.mixed_precision_param=float32")
LEARNING_RATE = 1e-2
STEPS = 3


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return f"--training.dataset_path={path}"


def mean_loss(model, examples):
    """Each example is run by itself."""
    total = 0
    for example in examples:
        logits = model(torch.tensor([example["input_ids"]])).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(
            logits, torch.tensor(example["labels"][1:]), reduction="sum"
        )
    return total / sum(label >= 0 for example in examples for label in example["labels"][1:])


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64).eval()


def compare_lora(recording, work):
    """From an adapter of peft's, through packed steps on a mesh, and back to peft."""
    name, recorded = recording.stem, json.loads(recording.read_text())
    write_model(work / "model", recorded["config"], recorded["shapes"])
    generator = random.Random(0)
    examples = []
    for _ in range(9):
        ids = generator.choices(range(recorded["config"]["vocab_size"]), k=generator.randrange(6, 24))
        examples.append({"input_ids": ids, "labels": [-100] * 3 + ids[3:]})

    torch.manual_seed(0)
    options = peft.LoraConfig(
        r=4, lora_alpha=3, use_rslora=True, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(load(work / "model"), options, autocast_adapter_dtype=False)
    trained = [each for each in model.parameters() if each.requires_grad]
    for each in trained:
        each.data = (0.1 * torch.randn(each.shape)).double()
    model.save_pretrained(work / "adapter")

    # One step takes all the examples.
    output_of(
        *(ROOT / "scripts/mpirun.sh", 4, TITAN, "train", *FLOAT32, write_lines(work / "ids.jsonl", examples)),
        *(f"--checkpoint.initial_load_path={work}/model", f"--lora.adapter_path={work}/adapter"),
        *(f"--job.dump_folder={work}/run", "--training.seq_len=56", "--training.batch_size=3"),
        *("--parallelism.tensor_parallel_degree=2", "--parallelism.context_parallel_degree=2"),
        *(f"--training.steps={STEPS}", "--training.warmup_steps=0", f"--optimizer.lr={LEARNING_RATE}"),
        *("--optimizer.eps=1e-5", "--metrics.log_freq=1"),
    )
    ours = [json.loads(line)["loss"] for line in (work / "run/metrics.jsonl").read_text().splitlines()]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, betas=(0.9, 0.95), eps=1e-5, weight_decay=0.1)
    errors = []
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        loss = mean_loss(model, examples)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        errors.append(abs(loss.item() - ours[step]))
    require(max(errors) < 2e-5, f"{name}: the losses are within {max(errors):.1e} of peft's")

    for form, flags in (("peft", ["--adapter"]), ("merged", [])):
        output_of(TITAN, "export", work / f"run/checkpoint/step-{STEPS}", work / form, *flags)
        exported = (
            peft.PeftModel.from_pretrained(load(work / "model"), work / form) if flags else load(work / form)
        )
        ids = torch.tensor([examples[0]["input_ids"]])
        error = (exported(ids).logits - model(ids).logits).abs().max().item()
        require(error < 1e-4, f"{name}: the logits of the {form} export are within {error:.1e} of peft's")


def sentences():
    lines = (line for page in sorted((ROOT / "docs").glob("*.md")) for line in page.read_text().splitlines())
    return [line for line in lines if len(line.split()) > 12 and line[0].isalpha() and "<" not in line]


def compare_chat(repository, work):
    generator, texts = random.Random(0), sentences()
    chats = [
        [{"role": role, "content": generator.choice(texts)} for role in ["user", "assistant"] * (1 + i % 3)]
        for i in range(20)
    ]
    data = write_lines(work / "chats.jsonl", [{"messages": chat} for chat in chats])
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(repository)
    examples = []
    for chat in chats:
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
        labels = [-100] * len(ids)
        for turn in range(1, len(chat), 2):
            begin = len(
                tokenizer.apply_chat_template(chat[:turn], add_generation_prompt=True, return_dict=False)
            )
            end = len(tokenizer.apply_chat_template(chat[: turn + 1], return_dict=False))
            labels[begin:end] = ids[begin:end]
        examples.append({"input_ids": ids, "labels": labels})
    printed = output_of(
        TITAN, "tokenize", f"--checkpoint.initial_load_path={repository}", data, "--print", "--labels"
    )
    require(
        list(map(json.loads, printed.splitlines())) == examples, f"{repository}: the ids and labels are equal"
    )
    with torch.no_grad():
        expected = mean_loss(load(repository), examples).item()
    error = abs(
        json.loads(output_of(TITAN, "eval", repository, data, *FLOAT32, "--training.batch_size=1"))["loss"]
        - expected
    )
    require(error < 2e-5, f"{repository}: the loss of titan eval is within {error:.1e} of transformers'")


def compare_choices(repository, work):
    generator, texts = random.Random(0), sentences()
    harness = HFLM(repository, device="cpu", dtype="float32", batch_size=8)
    records, right, right_by_length = [], 0, 0
    for _ in range(100):
        words = [text.split() for text in generator.sample(texts, 4)]
        label = generator.randrange(4)
        record = {
            "activity_label": "Software",
            "ctx_a": f"[header] How to train [title] {' '.join(words[label][:5])}",
            "ctx_b": " ".join(words[label][5:7]),
            "endings": [" ".join(each[7 : generator.randrange(9, 13)]) for each in words],
            "label": str(label),
        }
        records.append(record)
        query = preprocess(f"{record['activity_label']}: {record['ctx_a']} {record['ctx_b'].capitalize()}")
        choices = list(map(preprocess, record["endings"]))
        requests = [Instance("loglikelihood", {}, (query, f" {choice}"), 0) for choice in choices]
        scores = torch.tensor([score for score, _ in harness.loglikelihood(requests, disable_tqdm=True)])
        right += scores.argmax().item() == label
        right_by_length += (scores / torch.tensor(list(map(len, choices)))).argmax().item() == label
    data = write_lines(work / "choices.jsonl", records)
    ours = json.loads(
        output_of(
            ROOT / "scripts/mpirun.sh",
            2,
            TITAN,
            "eval",
            repository,
            data,
            *FLOAT32,
            "--training.batch_size=1",
        )
    )
    expected = {"accuracy": right / 100, "accuracy_norm": right_by_length / 100, "examples": 100}
    require(ours == expected, f"{repository}: titan eval gives {ours}, and lm-evaluation-harness {expected}")


def main():
    comparisons = [(compare_lora, recording) for recording in sorted(RECORDINGS.glob("*.json"))]
    comparisons += [
        (compare_chat, "HuggingFaceTB/SmolLM2-135M-Instruct"),
        (compare_choices, "openai-community/gpt2"),
    ]
    for compare, subject in comparisons:
        with tempfile.TemporaryDirectory() as work:
            compare(subject, Path(work))


if __name__ == "__main__":
    main()
