"""Every family's recordings, and the real GPT-2, through the commands that users type."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.e2e.harness import TITAN, read_metrics, titan, write_corpus
from tests.families.record import RECORDINGS, TEXT, TOKENS, write_model
from tests.processes import ROOT, run

NAMES = sorted(path.stem for path in RECORDINGS.glob("*.json"))
ONE_SAMPLE = (f"--training.seq_len={len(TOKENS) - 1}", "--training.batch_size=1")
MESH = ("--parallelism.tensor_parallel_degree=2", "--parallelism.context_parallel_degree=2")


def prepare(workspace, name):
    """Writes the model, and a token file that repeats the recorded sample. Returns tensors and flags too."""
    recording = json.loads((RECORDINGS / f"{name}.json").read_text())
    tensors = write_model(workspace.folder / "model", recording["config"], recording["shapes"])
    np.save(workspace.folder / "tokens.npy", np.array(TOKENS * 8, np.uint16))
    flags = ("--job.config_file=shapeless.toml", "--training.dataset_path=tokens.npy", *ONE_SAMPLE)
    return recording, tensors, (*flags, "--checkpoint.initial_load_path=model")


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_gives_the_loss_of_transformers_and_comes_out_as_it_went_in(workspace, name):
    recording, tensors, flags = prepare(workspace, name)
    flags += ("--optimizer.lr=0", "--training.steps=1")
    assert workspace.train(4, *flags, *MESH).column("loss") == pytest.approx([recording["loss"]], abs=5e-6)

    titan("export", "run-0/checkpoint/step-1", "exported", cwd=workspace.folder)
    exported = load_file(workspace.folder / "exported/model.safetensors")
    assert {key: value.tobytes() for key, value in exported.items()} == {
        key: value.tobytes() for key, value in tensors.items()
    }
    again = workspace.train(1, *flags, "--checkpoint.initial_load_path=exported")
    assert again.column("loss") == pytest.approx([recording["loss"]], abs=5e-6)


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "qwen3_biased_yarn"])
def test_a_run_resumes_on_another_mesh(workspace, name):
    _, _, flags = prepare(workspace, name)
    flags += ("--training.steps=4", "--checkpoint.enable_checkpoint", "--checkpoint.interval=2")
    whole = workspace.train(4, *flags, *MESH)
    shutil.rmtree(workspace.folder / "run-0/checkpoint/step-4")
    result = workspace.launch(
        2, *flags, "--job.dump_folder=run-0", "--parallelism.pipeline_parallel_degree=2"
    )
    assert result.returncode == 0, result.stderr
    resumed = read_metrics(workspace.folder / "run-0")[-2:]
    assert [row["loss"] for row in resumed] == pytest.approx(whole.column("loss")[2:], abs=1e-4)


def test_biases_can_be_exempt_from_weight_decay(workspace):
    _, tensors, flags = prepare(workspace, "gpt2")
    flags += ("--optimizer.lr=1e-9", "--optimizer.weight_decay=1e8", "--training.steps=1")
    workspace.train(1, *flags, "--optimizer.no_weight_decay=biases,embeddings")
    titan("export", "run-0/checkpoint/step-1", "exported", cwd=workspace.folder)
    exported = load_file(workspace.folder / "exported/model.safetensors")
    kept = {name for name in tensors if np.allclose(exported[name], tensors[name], atol=1e-6)}
    assert kept == {name for name in tensors if name.endswith(("bias", "wte.weight", "wpe.weight"))}


def test_learned_positions_limit_the_length_and_restart_with_each_masked_document(workspace):
    _, _, flags = prepare(workspace, "gpt2")
    assert "only 80 positions" in workspace.launch(1, *flags, "--training.seq_len=81").stderr
    result = run(
        TITAN, "generate", "model", "--tokenizer=", "--prompt=ab", "--max_tokens=79", cwd=workspace.folder
    )
    assert "--max_tokens to 78" in result.stderr

    # Both sequences hold the same two documents, each of which predicts a BOS at its end.
    flags += (
        "--training.dataset_path=corpus.jsonl",
        "--checkpoint.allow_changes=tokenizer",
        "--training.steps=1",
    )
    losses = []
    for texts in ([TEXT[:20], TEXT[24:]], [TEXT[24:], TEXT[:20]]):
        write_corpus(workspace.folder / "corpus.jsonl", texts * 2)
        losses += workspace.train(1, *flags, "--training.document_masking").column("loss")
    assert losses[0] == pytest.approx(losses[1], abs=5e-6)


def test_the_hubs_older_layouts_load(workspace):
    recording, tensors, flags = prepare(workspace, "gpt2")
    tensors = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    tensors["h.0.attn.bias"] = np.tril(np.ones((1, 1, 80, 80), bool))
    tensors["h.1.attn.masked_bias"] = np.array(-1e4, np.float32)
    save_file(tensors, workspace.folder / "model/model.safetensors")
    job = workspace.train(2, *flags, "--training.steps=1")
    assert job.column("loss") == pytest.approx([recording["loss"]], abs=5e-6)
    assert job.log.count("dropout") == 1


GETTYSBURG = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in "
    "Liberty, and dedicated to the proposition that all men are created equal. Now we are engaged in a great "
    "civil war, testing whether that nation, or any nation so conceived and so dedicated, can long endure."
)
# From transformers 5.27.1, in float64: the loss of the first 57 tokens, and the greedy text after a prompt.
GPT2_LOSS = 3.387351
GPT2_TEXT = "Four score and a goal in the first half.\n\nThe game was"


def test_the_real_gpt2_gives_the_loss_and_the_text_of_transformers(workspace):
    hub = {"HF_HOME": ROOT / "build/huggingface", "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE")}
    download = run(TITAN, "download", "openai-community/gpt2", **hub)
    if download.returncode != 0:
        pytest.skip(f"the hub is out of reach: {download.stderr.strip()}")
    model = download.stdout.strip()
    write_corpus(workspace.folder / "corpus.jsonl", [GETTYSBURG])
    flags = (
        "--training.seq_len=56",
        "--training.batch_size=1",
        "--training.steps=1",
        "--checkpoint.enable_checkpoint=false",
    )
    job = workspace.train(
        2, f"--checkpoint.initial_load_path={model}", *flags, MESH[0], CONFIG_FILE="shapeless.toml"
    )
    assert job.column("loss") == pytest.approx([GPT2_LOSS], abs=2e-5)
    flags = ("--prompt=Four score and", "--max_tokens=12", "--temperature=0", "--dtype=float32")
    assert titan("generate", model, *flags) == GPT2_TEXT + "\n"
