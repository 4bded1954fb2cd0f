"""The manual's commands, run as they are written, and its links."""

import itertools
import json
import os
import re
import shutil

import pytest

from tests.e2e.harness import TITAN, documents, read_metrics, write_corpus
from tests.e2e.tiny_chat_model import write_chat_model, write_chats
from tests.processes import BIN, MPIRUN, ROOT, run

DOCS = ROOT / "docs"
# A folder of this name stands for the hub's model.
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# tests/slurm runs the batch script under the real ones.
SLURM = {
    "sbatch": 'shift; SLURM_JOB_ID=1 TITAN_ROOT="$CHECKOUT" exec bash "$@"',
    "srun": f'while [[ $1 == --* ]]; do shift; done; exec "{MPIRUN}" 4 "$@"',
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def follow(tmp_path, model):
    for name in (
        "run_llama_train.sh",
        "run_memory_estimation.sh",
        "multinode_trainer.slurm",
        "train_configs",
    ):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("corpus", "held-out", "slurm"):
        (tmp_path / name).mkdir()
    write_corpus(tmp_path / "corpus" / "text.jsonl", documents()[:40])
    write_corpus(tmp_path / "held-out" / "text.jsonl", documents()[30:])
    write_chats(tmp_path / "chats.jsonl")
    shutil.copytree(model, tmp_path / MODEL)
    shutil.copytree(model, tmp_path / "tokenizer")
    for name, text in SLURM.items():
        (tmp_path / "slurm" / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / "slurm" / name).chmod(0o755)

    def follow(page, skip=0):
        text = (DOCS / page).read_text()
        for toml in re.findall(r"```toml\n(.*?)```", text, re.S):
            (tmp_path / "job.toml").write_text(toml)
        script = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)[skip:])
        path = f"{tmp_path / 'slurm'}:{BIN}:{os.environ['PATH']}"
        result = run(
            "bash",
            "-ec",
            script,
            cwd=tmp_path,
            PATH=path,
            CHECKOUT=ROOT,
            TITAN_SETUP="none",
            CUDA_VISIBLE_DEVICES="",
        )
        assert result.returncode == 0, result.stderr
        return result

    return follow


def scores(result):
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def test_the_tutorial(follow, tmp_path):
    follow("guide.md", skip=1)  # the first step builds and downloads
    first, *_, last = read_metrics(tmp_path / "outputs" / "first")
    assert last["validation_loss"] < first["validation_loss"] - 1
    assert (tmp_path / "my-llama" / "config.json").exists()


def test_pretraining(follow, tmp_path):
    follow("how-to/pretrain.md")
    first, *_, last = read_metrics(tmp_path / "outputs" / "pretrain")
    assert last["validation_loss"] < first["validation_loss"]


def test_continuing(follow, tmp_path):
    before, after = scores(follow("how-to/continue.md"))
    assert after["loss"] < before["loss"]
    assert (tmp_path / "continued-model" / "config.json").exists()


def test_lora(follow, tmp_path):
    assert "⟦" in follow("how-to/lora.md").stdout
    assert json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())["r"] == 16
    assert (tmp_path / "merged" / "config.json").exists()


def test_a_cooldown(follow, tmp_path):
    follow("how-to/cooldown.md")
    main, branch = (read_metrics(tmp_path / "outputs" / name) for name in ("main", "cooldown"))
    assert {line["lr"] for line in main[2:]} == {8e-4}
    assert (branch[0]["step"], branch[0]["loss"]) == (16, main[15]["loss"])
    assert [line["lr"] / 8e-4 for line in branch] == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])


def test_a_sweep(follow, tmp_path):
    assert len({line["loss"] for line in scores(follow("how-to/sweep.md"))}) == 3
    names = re.findall(r'"name":"outputs/sweep/(.*?)"', (tmp_path / "sweep.html").read_text())
    assert names == ["lr-1e-3", "lr-3e-3", "lr-3e-4"]


def test_scoring(follow):
    text, questions = scores(follow("how-to/score.md"))
    assert text["perplexity"] > 1
    assert questions["examples"] == 2


def test_one_gpu(follow):
    result = follow("how-to/one-gpu.md")
    assert re.findall("DOES NOT FIT|Fits,", result.stdout) == ["DOES NOT FIT", "Fits,"]
    assert "training.enable_cpu_offload" in result.stderr


def test_slurm(follow, tmp_path):
    follow("how-to/slurm.md")
    record = json.loads((tmp_path / "outputs" / "cluster" / "run.json").read_text())
    assert (record["first_step"], record["ranks"]) == (11, 4)
    assert read_metrics(tmp_path / "outputs" / "cluster")[-1]["step"] == 20


def test_a_loss_spike(follow, tmp_path):
    follow("how-to/loss-spike.md")
    folder = tmp_path / "outputs" / "spike" / "checkpoint"
    for name, samples in {"superseded-step-30": 60, "step-30": 70}.items():
        index = json.loads((folder / name / "index.json").read_text())
        assert index["progress"]["data_position"]["samples_consumed"] == samples


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in itertools.chain(ROOT.glob("*.md"), DOCS.rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_each_command_has_a_short_help_with_an_example():
    commands = re.findall(r"^  ([a-z]+)  ", run(TITAN, "--help").stdout, re.M)
    assert len(commands) == 11
    for command in commands:
        text = run(TITAN, command, "--help").stdout
        assert text == run(TITAN, "help", command).stdout
        assert f"titan {command}" in text.partition("Example:")[2]
        assert len(text.splitlines()) < 30
    section = run(TITAN, "train", "--help", "optimizer").stdout
    assert "--optimizer.lr=" in section
    assert "--training.steps=" not in section
    assert run(TITAN, "help", "nothing").returncode == 2
    assert re.fullmatch(r"titan \d+\.\d+\.\d+\n", run(TITAN, "--version").stdout)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("titan e", "eval export"),
        ("titan generate --top", "--top_k --top_p"),
        ("titan plan --sea", "--search"),
        ("titan-train --optimizer.beta", "--optimizer.beta1 --optimizer.beta2"),
        ("titan train --job.device = c", "cuda cpu"),
        ("titan help opt", "optimizer"),
        ("titan report out", ""),
    ],
)
def test_completion(words, offered):
    script = f'source <("$0" completion bash); COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}; _titan'
    assert run("bash", "-c", script + '; echo "${COMPREPLY[*]}"', TITAN).stdout.strip() == offered
