"""A folder written by the safetensors library gives the losses of an independent Llama."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e import numpy_llama
from tests.e2e.harness import GLOBAL_BATCH, SEQ_LEN, STEPS

CONFIG = {
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 64,
    "intermediate_size": 112,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 320,
    "rms_norm_eps": 1e-3,
    "rope_theta": 500000.0,
    "rope_scaling": None,
    "tie_word_embeddings": False,
}
LLAMA_3_1 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,  # short, so that all three bands matter within a tiny sequence
}
TOLERANCE = 2e-5


def random_weights(config, dtype):
    """Large enough for attention to be sharp, so that a wrong convention moves the loss."""
    generator = np.random.default_rng(0)
    return {
        name: generator.normal(1 if len(shape) == 1 else 0, 0.2, shape).astype(dtype)
        for name, shape in numpy_llama.weight_shapes(config).items()
    }


def write_folder(folder, config, weights, files):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    if files == 1:
        save_file(weights, folder / "model.safetensors")
        return
    file_of = {name: f"model-{i % files + 1:05}-of-{files:05}.safetensors" for i, name in enumerate(weights)}
    for file in set(file_of.values()):
        save_file({name: weights[name] for name in weights if file_of[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": file_of}))


@pytest.mark.parametrize(
    ("changes", "dtype", "files", "ranks"),
    [
        ({}, np.float32, 1, 1),
        ({"rope_scaling": LLAMA_3_1}, np.float16, 2, 3),
        ({"tie_word_embeddings": True, "num_key_value_heads": 4}, np.float32, 1, 2),
        ({"head_dim": 32, "num_key_value_heads": 1}, np.float32, 1, 3),
    ],
    ids=["grouped heads", "Llama 3.1 scaling, float16, two files", "tied", "wide heads"],
)
def test_losses_match_numpy(workspace, changes, dtype, files, ranks):
    config = CONFIG | changes
    weights = random_weights(config, dtype)
    write_folder(workspace.folder / "model", config, weights, files)
    tokens = np.concatenate(workspace.tokenize())
    batches = tokens[: STEPS * GLOBAL_BATCH * (SEQ_LEN + 1)].reshape(STEPS, GLOBAL_BATCH, SEQ_LEN + 1)
    expected = [numpy_llama.loss(config, weights, samples) for samples in batches]

    job = workspace.train(
        ranks,
        "--model.config_path=model/config.json",
        "--checkpoint.initial_load_path=model",
        "--optimizer.lr=0",
        CONFIG_FILE="shapeless.toml",
    )
    assert job.column("loss") == pytest.approx(expected, abs=TOLERANCE)

    other_scaling = config | {"rope_scaling": None if config["rope_scaling"] else LLAMA_3_1}
    assert abs(numpy_llama.loss(other_scaling, weights, batches[0]) - expected[0]) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"rope_scaling": LLAMA_3_1}, 0, "rope_scaling"),
        ({"head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1}, 2, "head_dim is 32, not 16"),
        ({"model_type": "gemma"}, 2, "gemma"),
    ],
)
def test_a_folders_config_counts_when_the_job_has_a_shape_of_its_own(workspace, changes, status, words):
    write_folder(workspace.folder / "model", CONFIG | changes, random_weights(CONFIG, np.float32), 1)
    flags = ["--model.vocab_size=320", "--checkpoint.initial_load_path=model", "--training.steps=1"]
    result = workspace.launch(1, *flags)
    assert result.returncode == status, result.stderr
    assert words in result.stderr


def test_tied_embeddings_may_be_stored_twice_if_they_are_equal(workspace):
    config = CONFIG | {"tie_word_embeddings": True}
    weights = random_weights(config, np.float32)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].copy()
    write_folder(workspace.folder / "equal", config, weights, 2)
    weights["lm_head.weight"][-1, -1] += 1
    write_folder(workspace.folder / "unequal", config, weights, 2)

    def launch(folder):
        flags = [f"--model.config_path={folder}", f"--checkpoint.initial_load_path={folder}"]
        return workspace.launch(2, *flags, "--training.steps=1", CONFIG_FILE="shapeless.toml")

    assert launch("equal").returncode == 0
    assert "tie_word_embeddings" in launch("unequal").stderr.partition("error:")[2]
