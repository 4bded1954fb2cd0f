"""An installed copy, which must need nothing of the checkout."""

import json
import os
import shutil

import pytest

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


def test_it_reads_its_own_text(prefix, tmp_path):
    copy = shutil.copytree(prefix, tmp_path / "copy")
    (copy / "share" / "titan" / "text" / "README.md.txt").write_text("hi")
    printed = run(copy / "bin" / "titan", "tokenize", "--print", cwd=tmp_path)
    assert json.loads(printed.stdout.splitlines()[0]) == [256, *b"hi", 257]


def test_it_has_no_headers_and_is_open_to_all(prefix):
    paths = list(prefix.rglob("*"))
    assert not [path for path in paths if path.suffix == ".h" or path.name == "include"]
    assert all(path.stat().st_mode & os.R_OK for path in paths)
