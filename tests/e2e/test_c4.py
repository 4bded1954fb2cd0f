"""Datasets by name, with allenai/c4 on a hub on the loopback interface."""

import gzip
import json

import pytest

from tests.e2e.harness import documents, write_corpus

TRAIN = "en/c4-train.{:05}-of-01024.json.gz"
VALIDATION = "en/c4-validation.{:05}-of-00008.json.gz"
BY_NAME = "--training.dataset_path="


def shard(texts):
    return gzip.compress("".join(json.dumps({"text": text}) + "\n" for text in texts).encode())


def texts_of(index):
    return [f"{index} {text}" for text in documents()[index % 58 : index % 58 + 3]]


@pytest.fixture
def shards(workspace, hub):
    files = {TRAIN.format(i): shard(texts_of(i)) for i in range(1024)}
    files |= {VALIDATION.format(i): shard(texts_of(2000 + i)) for i in range(8)}
    hub.repositories["datasets/allenai/c4"] = files
    workspace.variables |= hub.variables(workspace.folder)
    return files


def test_shards_are_fetched_once_and_as_needed(workspace, hub, shards):
    write_corpus(workspace.folder / "corpus.jsonl", [text for i in range(40) for text in texts_of(i)])
    expected = workspace.train(3).curve
    hub.faults[TRAIN.format(1)] = [(429, {}), "cut"]
    assert workspace.train(3, BY_NAME, "--training.dataset=c4").curve == expected
    assert len(hub.transfers(TRAIN.format(0))) == 1
    assert len(hub.transfers()) < 100

    hub.requests.clear()
    assert workspace.train(3, BY_NAME, "--training.dataset=c4", HF_HUB_OFFLINE=1).curve == expected
    assert hub.requests == []


def test_a_shard_in_the_hubs_cache_is_used_in_place(workspace, hub, shards):
    cache = workspace.folder / "hf/hub/datasets--allenai--c4"
    for name, content in {
        "refs/main": hub.commit.encode(),
        f"snapshots/{hub.commit}/{VALIDATION.format(2)}": shards[VALIDATION.format(2)],
    }.items():
        (cache / name).parent.mkdir(parents=True)
        (cache / name).write_bytes(content)
    printed = workspace.tokenize(BY_NAME, "--training.dataset=c4_validation")
    assert [bytes(ids[1:-1]).decode() for ids in printed] == [t for i in range(8) for t in texts_of(2000 + i)]
    assert len(hub.transfers()) == 7


def test_validation_reads_c4_validation_by_default(workspace, hub, shards):
    job = workspace.train(2, "--validation.enable", "--validation.steps=1", "--validation.seq_len=16")
    assert job.metrics[-1]["validation_loss"] > 0
    assert len(hub.transfers(VALIDATION.format(0))) == 1


def test_a_job_ends_while_a_later_shard_is_still_on_its_way(workspace, hub, shards):
    shards[TRAIN.format(0)] = shard(documents() * 4)
    hub.faults[TRAIN.format(1)] = ["stall"]
    assert "trying again" not in workspace.train(1, BY_NAME, "--training.dataset=c4").log


def test_a_shard_that_cannot_be_had_ends_every_rank(workspace, shards):
    shards.clear()
    result = workspace.launch(2, BY_NAME, "--training.dataset=c4")
    assert result.returncode == 2, result.stderr
    assert result.stderr.count("error:") == 1, result.stderr
    assert TRAIN.format(0) in result.stderr.partition("error:")[2]


@pytest.mark.parametrize("folder", ["tests/assets/c4_test", "test/assets/c4_test"])
def test_c4_test_is_where_torchtitan_keeps_it(workspace, folder):
    assert folder in workspace.launch(1, BY_NAME, "--training.dataset=c4_test").stderr.partition("error:")[2]
    (workspace.folder / folder).mkdir(parents=True)
    write_corpus(workspace.folder / folder / "data.json", documents())
    assert workspace.tokenize(BY_NAME, "--training.dataset=c4_test") == workspace.tokenize()
