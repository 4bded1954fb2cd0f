"""Whole fine-tuning jobs and `titan eval`, against a NumPy Llama. tests/gradients covers random layouts."""

import json
import random
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.e2e import numpy_llama
from tests.e2e.harness import LAUNCHER, TITAN, documents, read_metrics, titan, write_corpus
from tests.e2e.running import REFUSED
from tests.e2e.test_examples import PLAIN, assistant, turn, user
from tests.e2e.test_hugging_face import TOLERANCE, random_weights, write_folder
from tests.e2e.test_pretrained import SOURCE, trained_tokenizer
from tests.processes import MPIRUN, run

START = ("--checkpoint.initial_load_path=model", "--training.dataset_path=chats.jsonl")
JOB = ("--job.config_file=shapeless.toml", *START, "--training.seq_len=128")
FLOAT32 = ("--job.device=cpu", "--training.mixed_precision_param=float32")
LORA = ("--lora.rank=4", "--lora.target_modules=q_proj,wo,layers.1.mlp")
SAVE = ("--checkpoint.enable_checkpoint", "--checkpoint.interval=2")
SPLIT = ("--parallelism.tensor_parallel_degree=2", "--parallelism.pipeline_parallel_degree=2")


class Tuning:
    """A pretrained chat model, and conversations for it."""

    def __init__(self, workspace):
        self.workspace, self.folder = workspace, workspace.folder
        self.weights = random_weights(SOURCE, np.float32)
        write_folder(self.folder / "model", SOURCE, self.weights, 1)
        self.tokenizer = trained_tokenizer(documents())
        self.tokenizer.save(str(self.folder / "model/tokenizer.json"))
        config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": PLAIN}
        (self.folder / "model/tokenizer_config.json").write_text(json.dumps(config))
        self.pairs = [(a[:30], b[:40]) for a, b in zip(documents(), reversed(documents()), strict=True) if b]
        self.write("chats.jsonl", [{"messages": [user(a), assistant(b)]} for a, b in self.pairs])

    def write(self, name, records):
        (self.folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    def losses(self, prompt, answer, weights=None):
        """Of each token of the answer."""
        ids = np.array(self.tokenizer.encode(prompt + answer).ids)
        predicted = numpy_llama.log_softmax(
            numpy_llama.logits(SOURCE, weights or self.weights, ids[None, :-1])
        )[0]
        return -predicted[np.arange(len(ids) - 1), ids[1:]][len(self.tokenizer.encode(prompt).ids) - 1 :]

    def chat_losses(self, weights=None, pairs=None):
        prompts = [
            (f"<s>{turn('user', a)}<|im_start|>assistant\n", f"{b}<|im_end|>\n")
            for a, b in pairs or self.pairs
        ]
        return np.concatenate([self.losses(*each, weights) for each in prompts])

    def launch(self, ranks, *flags):
        return self.workspace.launch(ranks, *JOB, "--job.dump_folder=run", *flags)

    def train(self, ranks, *flags):
        result = self.launch(ranks, *flags)
        assert result.returncode == 0, result.stderr
        return list({row["step"]: row for row in read_metrics(self.folder / "run")}.values())

    def titan(self, *arguments, ranks=1):
        return run(MPIRUN, ranks, TITAN, *arguments, cwd=self.folder, **self.workspace.variables)

    def score(self, model, *flags, ranks=1):
        result = self.titan("eval", model, START[1], "--training.seq_len=128", *FLOAT32, *flags, ranks=ranks)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def export(self, step, name, *flags):
        titan("export", f"run/checkpoint/step-{step}", name, *flags, cwd=self.folder)
        return load_file(next((self.folder / name).glob("*.safetensors")))


@pytest.fixture
def tuning(workspace):
    return Tuning(workspace)


def column(rows, key):
    return [row[key] for row in rows]


def refusal(result):
    assert result.returncode == REFUSED, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (3, ["--training.shuffle"]),
        (2, ["--training.packing=false", "--training.global_batch_size=18", "--metrics.log_freq=3"]),
        (4, [*SPLIT, "--training.batch_size=4"]),
    ],
    ids=["shuffled", "padded and accumulated", "split"],
)
def test_epochs_see_each_label_so_many_times(tuning, ranks, flags):
    rows = tuning.train(ranks, "--training.epochs=2", "--optimizer.lr=0", *flags)
    expected = tuning.chat_losses()
    assert sum(column(rows, "label_tokens")) == 2 * len(expected)
    mean = np.average(column(rows, "loss"), weights=column(rows, "label_tokens"))
    assert mean == pytest.approx(expected.mean(), abs=TOLERANCE)
    tokens = sum(map(len, tuning.workspace.tokenize(*JOB)))
    assert (
        0.99 * 2 * tokens <= rows[-1]["tokens_seen"] <= 2 * tokens
    )  # a full sample's last token is no input


def test_one_command_has_defaults_for_a_pretrained_model_and_resumes_by_itself(tuning):
    def launch():
        variables = tuning.workspace.variables | {"NGPU": 2, "CONFIG_FILE": None}
        flags = ("--lora.rank=16", "--training.epochs=6", "--checkpoint.interval=1")
        result = run(LAUNCHER, *START, *flags, cwd=tuning.folder, **variables)
        assert result.returncode == 0, result.stderr
        return result.stderr, read_metrics(tuning.folder / "outputs")

    log, rows = launch()
    assert "of chat records" in log
    assert "2 sequences of 2048 tokens" in log
    assert (len(rows), max(column(rows, "lr"))) == (6, 2e-4)
    assert tuning.score("outputs/checkpoint/step-6")["loss"] < tuning.chat_losses().mean() - 0.05
    shutil.rmtree(tuning.folder / "outputs/checkpoint/step-6")
    log, again = launch()
    assert "the next step is 6" in log
    assert again[-1]["loss"] == rows[-1]["loss"]
    assert "is finished" in launch()[0]


@pytest.mark.parametrize(
    "flags",
    [[], [*LORA, "--float8.enable_float8_linear", "--float8.scaling_type_weight=delayed"]],
    ids=["whole", "LoRA in delayed float8"],
)
def test_a_shuffled_mixture_resumes_to_the_same_bits(tuning, flags):
    mixture = ("--training.dataset_path=", "--training.dataset_mixture=2:chats.jsonl,1:corpus.jsonl")
    job = (*mixture, *SAVE, *flags, "--training.shuffle", "--training.epochs=0.75")
    whole = tuning.train(2, *job)
    for later in range(3, len(whole) + 1):
        shutil.rmtree(tuning.folder / f"run/checkpoint/step-{later}", ignore_errors=True)
    resumed = tuning.train(2, *job)
    assert len(read_metrics(tuning.folder / "run")) > len(whole) > 3
    for key in ("loss", "lr", "tokens_seen", "corpora"):
        assert column(resumed, key) == column(whole, key)
    assert len(tuning.train(2, *job, "--training.epochs=1.5")) > len(whole)


def test_each_corpus_has_its_share_and_loss(tuning):
    halves = {"a.jsonl": tuning.pairs[:4], "b.jsonl": tuning.pairs[4:6]}
    for name, pairs in halves.items():
        tuning.write(name, [{"prompt": a, "completion": b} for a, b in pairs])
    mixture = ("--training.dataset_path=", "--training.dataset_mixture=2:a.jsonl,1:b.jsonl")
    (row,) = tuning.train(
        4, *SPLIT, *mixture, "--training.batch_size=6", "--training.packing=false", "--training.steps=1"
    )
    tokens = {
        name: sum(map(len, tuning.workspace.tokenize(*JOB, f"--training.dataset_path={name}")))
        for name in halves
    }
    for name, pairs in halves.items():
        expected = {
            "share": tokens[name] / row["tokens_seen"],
            "loss": tuning.chat_losses(pairs=pairs).mean(),
        }
        assert row["corpora"][name] == pytest.approx(expected, abs=TOLERANCE)


def test_validation_has_a_baseline_and_named_sets(tuning):
    tuning.write("held.jsonl", [{"prompt": a, "completion": b} for a, b in tuning.pairs[:9]])
    sets = ("--validation.enable", "--validation.datasets=chat:held.jsonl,text:corpus.jsonl")
    first, last = tuning.train(2, *sets, *LORA, "--training.steps=2")
    before = tuning.chat_losses(pairs=tuning.pairs[:9]).mean()
    assert (
        first["initial_validation_losses"]["chat"]
        == first["initial_validation_loss"]
        == pytest.approx(before, abs=TOLERANCE)
    )
    after = tuning.chat_losses(tuning.export(2, "merged"), tuning.pairs[:9]).mean()
    assert last["validation_losses"]["chat"] == pytest.approx(after, abs=TOLERANCE)
    assert (list(last["validation_losses"]), "initial_validation_loss" in last) == (["chat", "text"], False)


def test_an_adapter_goes_out_and_in_as_peft_keeps_it(tuning):
    tuning.train(4, *SPLIT, *LORA, "--training.batch_size=2", "--lora.alpha=6")
    adapter, merged = tuning.export(6, "adapter", "--adapter"), tuning.export(6, "merged")
    config = json.loads((tuning.folder / "adapter/adapter_config.json").read_text())
    layer_1 = [f"1.mlp.{name}_proj" for name in ("gate", "up", "down")]
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (
        4,
        6,
        ["q_proj", "o_proj", *layer_1],
    )
    assert len(adapter) == 2 * 7
    for name, weight in tuning.weights.items():
        a, b = (
            adapter.get(f"base_model.model.{name}".replace("weight", f"lora_{each}.weight")) for each in "AB"
        )
        assert a is None or np.abs(b).min() > 0
        assert merged[name] == pytest.approx(weight if a is None else weight + 6 / 4 * b @ a, abs=1e-7)
    expected = tuning.chat_losses(merged).mean()
    for model in (["run/checkpoint/step-6"], ["model", "--lora.adapter_path=adapter"]):
        assert tuning.score(*model)["loss"] == pytest.approx(expected, abs=TOLERANCE)
    saved = sum(path.stat().st_size for path in tuning.folder.glob("run/checkpoint/step-6/*.safetensors"))
    assert saved < (tuning.folder / "model/model.safetensors").stat().st_size / 4

    start = ("--lora.adapter_path=adapter", "--job.dump_folder=next")
    assert "leave out lora.rank" in refusal(tuning.launch(1, *start, "--lora.rank=8"))
    for key, value in {
        "use_dora": True,
        "modules_to_save": ["lm_head"],
        "init_lora_weights": "pissa",
    }.items():
        (tuning.folder / "adapter/adapter_config.json").write_text(json.dumps(config | {key: value}))
        assert key in refusal(tuning.launch(1, *start))
    (tuning.folder / "adapter/adapter_config.json").write_text(json.dumps(config))
    save_file(
        adapter | {"base_model.model.lm_head.lora_A.weight": np.zeros((4, 64))},
        tuning.folder / "adapter/adapter_model.safetensors",
    )
    assert "lm_head.lora_A" in refusal(tuning.launch(1, *start))


def test_a_checkpoint_takes_only_its_own_base(tuning):
    whole = tuning.train(2, *LORA, *SAVE)
    shutil.rmtree(tuning.folder / "run/checkpoint/step-6")
    for other in (
        ["--lora.rank=0", "--lora.target_modules="],
        ["--lora.target_modules=wq"],
        ["--lora.alpha=1"],
    ):
        assert "trained other weights" in refusal(tuning.launch(2, *LORA, *SAVE, *other))

    shutil.copytree(tuning.folder / "model", tuning.folder / "moved")
    tuning.weights["model.layers.1.mlp.up_proj.weight"][17, 5] += 1e-3
    save_file(tuning.weights, tuning.folder / "model/model.safetensors")
    step = "run/checkpoint/step-4"
    for result in (
        tuning.launch(3, *LORA, *SAVE),
        tuning.titan("export", step, "out"),
        tuning.titan("generate", step),
    ):
        assert "layers.1.feed_forward.w3.weight has other values" in refusal(result)
    shutil.rmtree(tuning.folder / "model")
    assert "checkpoint.base_path" in refusal(tuning.titan("export", step, "out"))
    assert tuning.export(4, "out", "--checkpoint.base_path=moved")
    resumed = tuning.train(3, *LORA, *SAVE, "--checkpoint.initial_load_path=moved")
    assert column(resumed, "loss") == pytest.approx(column(whole, "loss"), abs=TOLERANCE)
    assert tuning.export(6, "later")


def test_frozen_modules_come_out_as_they_went_in_and_their_base_is_kept(tuning):
    tuning.train(2, *LORA)
    before = tuning.export(6, "before")
    frozen = ("--training.frozen_modules=embed_tokens,layers.0", "--training.mixed_precision_param=bfloat16")
    start = "--checkpoint.initial_load_path=run/checkpoint/step-6"
    assert "moves aside" in refusal(tuning.launch(2, *frozen, start))
    assert (
        tuning.launch(2, *frozen, start, "--job.dump_folder=next", "--checkpoint.last_save_in_hf").returncode
        == 0
    )
    after = load_file(tuning.folder / "next/checkpoint/step-6-hf/model.safetensors")
    unchanged = {name for name in after if np.array_equal(after[name], before[name])}
    assert unchanged == {name for name in after if "embed_tokens" in name or "layers.0." in name}
    assert (tuning.folder / "run/checkpoint/step-6/KEEP").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            ["--lora.rank=4", "--lora.target_modules=c_attn"],
            "layers.0.attention.wq (model.layers.0.self_attn.q_proj)",
        ),
        (["--lora.alpha=4"], "lora.rank is 0"),
        (["--training.frozen_modules=weight"], "nothing to train"),
        (["--training.seq_len=24"], "all fit in"),
        (["--lora.rank=4", "--checkpoint.initial_load_path=", "--model.tokenizer_path=model"], "random ones"),
    ],
)
def test_a_job_that_would_train_the_wrong_thing_is_refused(tuning, flags, words):
    assert words in refusal(tuning.launch(2, *flags))


def test_eval_gives_the_loss_of_every_label_on_any_layout(tuning):
    losses = tuning.chat_losses()
    expected = {"loss": losses.mean(), "perplexity": np.exp(losses.mean()), "tokens": len(losses)}
    assert tuning.score("model") == pytest.approx(expected, rel=TOLERANCE)
    assert tuning.score("model", *SPLIT, "--training.batch_size=2", ranks=8) == pytest.approx(
        expected, rel=TOLERANCE
    )
    assert not (tuning.folder / "outputs").exists()

    text = " ".join(documents())[:900]
    write_corpus(tuning.folder / "text.jsonl", [text])
    ids = [*tuning.tokenizer.encode(text).ids, 1]
    samples = [np.array([ids[at : at + 129]]) for at in range(0, len(ids), 129)]
    counts = [sample.size - 1 for sample in samples]
    mean = np.average(
        [numpy_llama.loss(SOURCE, tuning.weights, sample) for sample in samples], weights=counts
    )
    scores = tuning.score("model", "--training.dataset_path=text.jsonl", "--training.batch_size=1", ranks=2)
    assert (scores["loss"], scores["tokens"]) == (pytest.approx(mean, abs=TOLERANCE), sum(counts))


def test_eval_chooses_the_likeliest_answer(tuning):
    generator, records, right = random.Random(0), [], np.zeros(2)
    for context, _ in tuning.pairs:
        choices = [
            text[: generator.randrange(2, 12)] for text in generator.sample([b for _, b in tuning.pairs], 3)
        ]
        context += "x "
        losses = np.array([tuning.losses(context.rstrip(), f"  {choice}").sum() for choice in choices])
        label = int(losses.argmin()) if generator.random() < 0.7 else 0
        right += [losses.argmin() == label, (losses / list(map(len, choices))).argmin() == label]
        records.append({"context": context, "choices": choices, "label": label})
    tuning.write("choices.jsonl", records)
    expected = {
        "accuracy": right[0] / len(records),
        "accuracy_norm": right[1] / len(records),
        "examples": len(records),
    }
    data = ("--training.dataset_path=choices.jsonl", "--training.batch_size=2")
    mesh = ("--parallelism.context_parallel_degree=2", "--parallelism.tensor_parallel_degree=2")
    assert tuning.score("model", *data) == tuning.score("model", *data, *mesh, ranks=8) == expected

    swag = {"activity_label": "A", "ctx_a": "[header] a [title] rank", "ctx_b": "the WEIGHT"}
    plain = {"context": "A: a. rank The weight"}
    scores = []
    for fields, key in ((swag, "endings"), (plain, "choices")):
        choices = [
            [each.strip().replace("  ", " ") or "a" for each in record["choices"]] for record in records
        ]
        tuning.write("choices.jsonl", [fields | {key: each, "label": "1"} for each in choices])
        scores.append(tuning.score("model", *data))
    assert scores[0] == scores[1]
    tuning.write("choices.jsonl", [records[0], records[0] | {"label": ""}])
    assert "choices.jsonl:2" in refusal(tuning.titan("eval", "model", *data))


def test_generate_applies_the_chat_template(tuning):
    flags = ("generate", tuning.folder / "model", "--temperature=0", "--max_tokens=8", "--print_ids")
    spelled = f"<s>{turn('system', 'be brief')}{turn('user', 'the rank')}<|im_start|>assistant\n"
    assert titan(*flags, "--chat", "--system=be brief", "--prompt=the rank") == titan(
        *flags, f"--prompt={spelled}"
    )
