"""`titan generate`, against an independent Llama that reads the whole sequence anew for every token."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.e2e import numpy_llama
from tests.e2e.harness import STEPS, TITAN, titan
from tests.e2e.test_hugging_face import CONFIG, LLAMA_3_1, random_weights, write_folder
from tests.processes import run

# The built-in tokenizer. A byte is its own id.
BYTES, BOS, EOS = "--tokenizer=", 256, 257
VOCABULARY = 272
GREEDY = "--temperature=0"


def generate_ids(folder, *flags):
    return json.loads(titan("generate", folder, "--device=cpu", "--print_ids", *flags))


def next_logits(config, weights, ids):
    return numpy_llama.logits(config, weights, np.array([ids]))[0, :, :VOCABULARY]


def greedy_ids(config, weights, prompt, count):
    ids = list(prompt)
    while len(ids) < len(prompt) + count and ids[-1] != EOS:
        ids.append(int(next_logits(config, weights, ids)[-1].argmax()))
    return ids[len(prompt) :]


@pytest.fixture
def model(tmp_path):
    write_folder(tmp_path / "model", CONFIG, random_weights(CONFIG, np.float32), 1)
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("changes", "prompt_bytes", "count"),
    [
        ({}, 0, 70),
        ({"rope_scaling": LLAMA_3_1}, 150, 20),
        ({"tie_word_embeddings": True, "num_key_value_heads": 4}, 64, 8),
        ({"head_dim": 32, "num_key_value_heads": 1}, 43, 20),
    ],
    ids=["no prompt", "a prompt of several passes", "tied, and exactly one pass", "a full cache"],
)
def test_greedy_tokens_are_those_of_numpy(tmp_path, changes, prompt_bytes, count):
    config = CONFIG | changes
    weights = random_weights(config, np.float32)
    write_folder(tmp_path / "model", config, weights, 1)
    prompt = ("each rank shards a weight, " * 6)[:prompt_bytes]
    expected = greedy_ids(config, weights, [BOS, *prompt.encode()], count)
    assert len(set(expected)) > 3, "the model should not be stuck on one token"
    flags = (BYTES, GREEDY, "--prompt", prompt, f"--max_tokens={count}")
    assert generate_ids(tmp_path / "model", *flags) == expected


def test_in_bfloat16_each_token_is_near_the_likeliest(model):
    ids = generate_ids(
        model, BYTES, GREEDY, "--prompt=abc", "--bos=false", "--max_tokens=40", "--dtype=bfloat16"
    )
    logits = next_logits(CONFIG, random_weights(CONFIG, np.float32), [*b"abc", *ids[:-1]])[2:]
    shortfalls = logits.max(axis=-1) - logits[np.arange(len(ids)), ids]
    assert shortfalls.mean() < 0.02 * (logits.max(axis=-1) - logits.mean(axis=-1)).mean()


def test_sampling_repeats_by_seed_and_keeps_to_the_top(model):
    first, again, other = (generate_ids(model, BYTES, "--top-k", "3", f"--seed={seed}") for seed in (1, 1, 2))
    assert first == again != other
    logits = next_logits(CONFIG, random_weights(CONFIG, np.float32), [BOS, *other[:-1]])
    places = (logits > logits[np.arange(len(other)), other][:, None]).sum(axis=-1)
    assert set(places) == {0, 1, 2}
    assert generate_ids(model, BYTES, "--top_p=0.001") == generate_ids(model, BYTES, GREEDY)


def test_a_sharded_checkpoint_and_its_export_write_the_text_of_numpy(workspace):
    workspace.train(3, "--checkpoint.enable_checkpoint", "--optimizer.lr=0.01")
    checkpoint, exported = workspace.folder / f"run-0/checkpoint/step-{STEPS}", workspace.folder / "exported"
    titan("export", checkpoint, exported)
    config = {"rope_scaling": None} | json.loads((exported / "config.json").read_text())
    ids = greedy_ids(config, load_file(exported / "model.safetensors"), [BOS, *"naïve".encode()], 24)
    expected = "naïve" + bytes(id for id in ids if id < BOS).decode() + "\n"
    for folder in (checkpoint, exported):
        assert (
            titan("generate", folder, "--prompt=naïve", GREEDY, "--max_tokens=24", "--device=cpu") == expected
        )


def test_the_end_of_a_document_stops_it(tmp_path):
    weights = random_weights(CONFIG, np.float32)
    fifth = greedy_ids(CONFIG, weights, [BOS], 5)[-1]
    weights["lm_head.weight"][[EOS, fifth]] = weights["lm_head.weight"][[fifth, EOS]]
    write_folder(tmp_path / "model", CONFIG, weights, 1)
    ids = generate_ids(tmp_path / "model", BYTES, GREEDY)
    assert ids == greedy_ids(CONFIG, weights, [BOS], 5)
    assert ids[-1] == EOS


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--tokenizer"),
        ([BYTES, "--temperature=-1"], "--temperature must be a number from 0"),
        ([BYTES, "--top_p=nan"], "--top_p"),
        ([BYTES, "--max_tokens=0"], "--max_tokens"),
        ([BYTES, "--seed"], "--seed needs a value"),
        ([BYTES, "--dtype=float16"], "float32, bfloat16"),
        ([BYTES, "--training.steps=3"], "--training.steps is not a flag"),
        ([BYTES, "--prompt", "two", "words"], "in quotes"),
        ([BYTES, "--prompt", os.fsdecode(b"caf\xe9")], "not UTF-8"),
        ([BYTES, "--bos=false"], "nothing to continue"),
    ],
)
def test_a_bad_request_is_refused(model, flags, words):
    result = run(TITAN, "generate", model, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_folder_without_a_sound_model_is_refused(tmp_path):
    weights = random_weights(CONFIG, np.float32)
    weights["model.norm.weight"][3] = np.nan
    write_folder(tmp_path / "damaged", CONFIG, weights, 1)
    for folder, words in [(tmp_path, "neither a checkpoint"), (tmp_path / "damaged", "not finite")]:
        result = run(TITAN, "generate", folder, BYTES, "--device=cpu")
        assert result.returncode == 2
        assert words in result.stderr
