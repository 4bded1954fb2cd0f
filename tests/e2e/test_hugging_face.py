"""A folder written by the safetensors library gives the losses of an independent Llama."""

import collections
import io
import json
import pickle
import sys
import types
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e import numpy_llama
from tests.e2e.harness import GLOBAL_BATCH, SEQ_LEN, STEPS, read_metrics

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
WITH_BYTES = "--checkpoint.allow_changes=tokenizer"  # these folders have none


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
        "--checkpoint.initial_load_path=model",
        WITH_BYTES,
        "--optimizer.lr=0",
        CONFIG_FILE="shapeless.toml",
    )
    assert job.column("loss") == pytest.approx(expected, abs=TOLERANCE)

    other_scaling = config | {"rope_scaling": None if config["rope_scaling"] else LLAMA_3_1}
    assert abs(numpy_llama.loss(other_scaling, weights, batches[0]) - expected[0]) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"rope_theta": 9.0}, 0, "rope_theta is 9.0, not 100.0"),
        ({"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}, 2, "n_heads is 2, not 4"),
        ({"model_type": "gemma"}, 2, "gemma"),
    ],
)
def test_a_folders_config_counts_when_the_job_has_a_shape_of_its_own(workspace, changes, status, words):
    write_folder(workspace.folder / "model", CONFIG | changes, random_weights(CONFIG, np.float32), 1)
    flags = ["--model.rope_theta=100", "--checkpoint.initial_load_path=model", "--training.steps=1"]
    result = workspace.launch(1, *flags, WITH_BYTES)
    assert result.returncode == status, result.stderr
    assert words in result.stderr


def save_as_torch_does(path, weights, monkeypatch):
    """With Python's own pickle and zipfile. Each tensor starts one element into its storage."""
    names = {"torch": "DoubleStorage", "torch._utils": "_rebuild_tensor_v2"}
    storage_type, rebuild = (type(name, (), {"__module__": module}) for module, name in names.items())
    for item in (storage_type, rebuild):
        monkeypatch.setitem(sys.modules, item.__module__, types.SimpleNamespace(**{item.__name__: item}))

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            return ("storage", storage_type, item.decode(), "cpu", 0) if isinstance(item, bytes) else None

        def reducer_override(self, item):
            if not isinstance(item, np.ndarray):
                return NotImplemented
            strides = tuple(stride // item.itemsize for stride in item.strides)
            return rebuild, (b"%d" % id(item), 1, item.shape, strides, False, collections.OrderedDict())

    code = io.BytesIO()
    Pickler(code, protocol=2).dump(collections.OrderedDict(weights))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", code.getvalue())
        for tensor in weights.values():
            archive.writestr(f"archive/data/{id(tensor)}", bytes(8) + tensor.tobytes())


@pytest.mark.parametrize("zip64_from", [zipfile.ZIP64_LIMIT, 1000], ids=["zip", "zip64"])
def test_pytorchs_format_gives_the_same_weights(workspace, monkeypatch, zip64_from):
    weights, folder = random_weights(CONFIG, np.float64), workspace.folder / "model"
    write_folder(folder, CONFIG, weights, 1)
    flags = ("--checkpoint.initial_load_path=model", "--training.steps=1")
    assert "does not say which tokenizer" in workspace.launch(1, *flags).stderr
    flags += (WITH_BYTES,)
    expected = workspace.train(2, *flags).curve
    (folder / "model.safetensors").unlink()
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    save_as_torch_does(folder / "pytorch_model.bin", weights, monkeypatch)
    assert workspace.train(2, *flags).curve == expected
    (folder / "pytorch_model.bin").write_bytes((folder / "pytorch_model.bin").read_bytes()[9999:])
    assert "pytorch_model.bin is damaged" in workspace.launch(1, *flags).stderr


def test_tied_embeddings_may_have_either_name_or_both_if_they_are_equal(workspace):
    config = CONFIG | {"tie_word_embeddings": True}
    weights = random_weights(config, np.float32)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].copy()
    write_folder(workspace.folder / "equal", config, weights, 2)
    only_output = {name: tensor for name, tensor in weights.items() if "embed" not in name}
    write_folder(workspace.folder / "output", config, only_output, 1)
    weights["lm_head.weight"][-1, -1] += 1
    write_folder(workspace.folder / "unequal", config, weights, 2)

    def launch(folder):
        flags = [f"--job.dump_folder=run-{folder}", f"--checkpoint.initial_load_path={folder}"]
        return workspace.launch(2, *flags, WITH_BYTES, "--training.steps=1", CONFIG_FILE="shapeless.toml")

    assert launch("equal").returncode == launch("output").returncode == 0
    equal, output = (read_metrics(workspace.folder / f"run-{name}")[0] for name in ("equal", "output"))
    assert equal["loss"] == output["loss"]
    assert "tie_word_embeddings" in launch("unequal").stderr.partition("error:")[2]
