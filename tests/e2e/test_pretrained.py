"""One flag names a pretrained model, and an export gives back all that training did not change."""

import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.e2e.harness import TITAN, documents, titan, write_corpus
from tests.e2e.running import REFUSED
from tests.e2e.test_hugging_face import CONFIG, random_weights, write_folder
from tests.processes import run

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<pad>"]
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
SOURCE = CONFIG | {
    "vocab_size": 320,
    "max_position_embeddings": 8192,
    "eos_token_id": [1, 3],
    "pad_token_id": 4,
}
START = "--checkpoint.initial_load_path=model"


def trained_tokenizer(texts):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=290, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


@pytest.fixture
def model(workspace):
    folder = workspace.folder / "model"
    write_folder(folder, SOURCE, random_weights(SOURCE, np.float32), 1)
    trained_tokenizer(documents()).save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 3], "temperature": 0.6}')
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tools.jinja").write_text("tools")
    return folder


def launch(workspace, *flags, **variables):
    return workspace.launch(1, "--job.dump_folder=run", *flags, CONFIG_FILE="shapeless.toml", **variables)


def test_text_is_encoded_as_the_model_has_seen_it(workspace, model):
    text = "<|im_start|>the rank<|im_end|>"
    write_corpus(workspace.folder / "corpus.jsonl", [text, "<pad>"])
    library = Tokenizer.from_file(str(model / "tokenizer.json"))
    chat, pad = workspace.tokenize(START)
    assert chat == [*library.encode(text).ids, 1], "with the markers, and without BOS"
    assert 4 not in pad
    assert workspace.tokenize(START, "--training.special_tokens")[1] == [4, 1]
    assert 2 not in workspace.tokenize(START, "--training.special_tokens=false")[0]
    assert workspace.tokenize("--model.tokenizer_path=model")[0][0] == 0, "from scratch, with BOS"


def test_only_a_tokenizer_with_the_same_ids_will_do(workspace, model):
    spaced = json.dumps(json.loads((model / "tokenizer.json").read_text()), indent=7)
    (workspace.folder / "same.json").write_text(spaced)
    trained_tokenizer([text[::-1] for text in documents()]).save(str(workspace.folder / "other.json"))
    assert workspace.tokenize(START, "--model.tokenizer_path=same.json") == workspace.tokenize(START)
    result = launch(workspace, START, "--model.tokenizer_path=other.json")
    assert (result.returncode, "checkpoint.allow_changes" in result.stderr) == (REFUSED, True)


@pytest.mark.usefixtures("model")
def test_the_data_must_be_named(workspace):
    result = launch(workspace, START, "--training.dataset_path=")
    assert (result.returncode, "names no data" in result.stderr) == (REFUSED, True)


def test_the_source_comes_through_resumes_and_further_runs(workspace, model):
    source = {name: (model / name).read_text() for name in ("tokenizer.json", "chat_template.jinja")}
    assert launch(workspace, START, "--training.steps=2").returncode == 0
    shutil.rmtree(model)
    assert "Resumed from" in launch(workspace, "--checkpoint.enable_checkpoint").stderr
    further = launch(
        workspace, "--checkpoint.initial_load_path=run/checkpoint/step-6", "--job.dump_folder=next"
    )
    assert "without BOS" in further.stderr

    out = workspace.folder / "out"
    titan("export", workspace.folder / "next/checkpoint/step-6", out)
    assert json.loads((out / "config.json").read_text()).items() >= SOURCE.items()
    assert json.loads((out / "generation_config.json").read_text()) == {
        "eos_token_id": [1, 3],
        "temperature": 0.6,
    }
    assert json.loads((out / "tokenizer_config.json").read_text())["pad_token"] == "<pad>"
    assert {name: (out / name).read_text() for name in source} == source
    assert (out / "additional_chat_templates" / "tools.jinja").read_text() == "tools"


def test_generation_ends_at_any_stop_id(model):
    flags = ("generate", model, "--prompt=the", "--temperature=0", "--max_tokens=8", "--print_ids")
    ids = json.loads(titan(*flags))
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, ids[2]]}))
    assert json.loads(titan(*flags)) == ids[: ids.index(ids[2]) + 1] != ids


def test_a_hub_id_is_downloaded_and_then_works_offline(workspace, model, hub):
    files = (path for path in model.rglob("*") if path.is_file())
    hub.repositories["org/tiny"] = {str(path.relative_to(model)): path.read_bytes() for path in files}
    variables = hub.variables(workspace.folder) | {"CONFIG_FILE": "shapeless.toml"}
    start = "--checkpoint.initial_load_path=org/tiny"
    expected = workspace.train(2, START, **variables).curve
    assert workspace.train(2, start, **variables).curve == expected
    assert workspace.train(2, start, **variables | {"HF_HUB_OFFLINE": 1}).curve == expected
    result = run(TITAN, "generate", "org/none", cwd=workspace.folder, **variables)
    assert (result.returncode, "org/none is no folder here" in result.stderr) == (REFUSED, True)
