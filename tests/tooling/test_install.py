"""An installed copy, which must need nothing of the checkout."""

import json
import os
import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.e2e.harness import documents
from tests.e2e.tiny_chat_model import write_chat_model, write_chats
from tests.processes import ROOT, run

SMALL_HEADLINE = [
    "--training.compile",
    "--training.enable_float8_linear",
    "--model.n_layers=1",
    "--training.steps=3",
    "--job.device=cpu",
]


def losses(folder):
    return [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    packed = run("cpack", "--config", ROOT / "build" / "CPackConfig.cmake", "-B", folder)
    assert packed.returncode == 0, packed.stderr
    (archive,) = folder.glob("titan-*.tar.gz")
    shutil.unpack_archive(archive, folder)
    return (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "moved here")


def test_it_trains_as_the_checkout_does(prefix, tmp_path):
    installed = run(prefix / "bin" / "titan-train", *SMALL_HEADLINE, cwd=tmp_path, NGPU=2)
    assert installed.returncode == 0, installed.stderr
    flags = [*SMALL_HEADLINE, f"--job.dump_folder={tmp_path}"]
    assert run(ROOT / "run_llama_train.sh", *flags, NGPU=2, TITAN_SETUP="none").returncode == 0
    assert len(losses(tmp_path)) == 3
    assert losses(tmp_path / "outputs") == losses(tmp_path)


def test_it_pretrains_on_parquet_and_fine_tunes_on_chats(prefix, tmp_path):
    pq.write_table(pa.table({"text": documents()}), tmp_path / "text.parquet")
    write_chats(tmp_path / "chats.jsonl")
    jobs = {
        "text.parquet": ["--model.n_layers=1"],
        "chats.jsonl": [
            f"--checkpoint.initial_load_path={write_chat_model(tmp_path)}",
            "--optimizer.lr=3e-3",
        ],
    }
    for data, flags in jobs.items():
        flags += [
            f"--training.dataset_path={data}",
            f"--job.dump_folder={data}.run",
            "--training.steps=8",
            "--job.device=cpu",
        ]
        result = run(
            prefix / "bin" / "titan-train", *flags, cwd=tmp_path, NGPU=2, TITAN_PYTHON=sys.executable
        )
        assert result.returncode == 0, result.stderr
        first, *_, last = losses(tmp_path / f"{data}.run")
        assert last < first


def test_it_reads_its_own_text(prefix, tmp_path):
    copy = shutil.copytree(prefix, tmp_path / "copy")
    (copy / "share" / "titan" / "text" / "README.md.txt").write_text("hi")
    printed = run(copy / "bin" / "titan", "tokenize", "--print", cwd=tmp_path)
    assert json.loads(printed.stdout.splitlines()[0]) == [256, *b"hi", 257]


def test_it_has_no_headers_and_is_open_to_all(prefix):
    paths = list(prefix.rglob("*"))
    assert not [path for path in paths if path.suffix == ".h" or path.name == "include"]
    assert all(path.stat().st_mode & os.R_OK for path in paths)
