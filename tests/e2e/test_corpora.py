"""Corpora in whole jobs: other formats, waiting for the token cache, and damage."""

import bz2
import csv
import fcntl
import gzip
import json
import lzma
import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.e2e.harness import GLOBAL_BATCH, SEQ_LEN, TITAN, documents, read_metrics, titan, write_corpus
from tests.e2e.running import REFUSED, SAVE, STOPPED, errors_in, running
from tests.processes import MPIRUN, run, started, wait_until

BOS, EOS = 256, 257


def tokenize(workspace, path, *flags, program=TITAN):
    flags = (f"--training.dataset_path={path}", "--print", *flags)
    return run(program, "tokenize", *flags, cwd=workspace.folder, **workspace.variables)


def texts_in(result):
    assert result.returncode == 0, result.stderr
    return [bytes(json.loads(line)[1:-1]).decode() for line in result.stdout.splitlines()]


def refusal_of(result):
    assert result.returncode == REFUSED, result.stderr
    (error,) = errors_in(result.stderr)
    return error


@pytest.mark.parametrize(
    ("field", "options"),
    [
        (pa.field("text", pa.string()), {}),
        (pa.field("text", pa.large_string()), {"compression": "zstd", "row_group_size": 7}),
        (pa.field("text", pa.string(), nullable=False), {"compression": "gzip", "data_page_version": "2.0"}),
        (pa.field("text", pa.binary()), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
)
def test_parquet_as_pyarrow_writes_it(workspace, field, options):
    texts = documents() * 3
    table = pa.table([[f"#{i}" for i in range(len(texts))], texts], pa.schema([("id", pa.string()), field]))
    pq.write_table(table, workspace.folder / "My Data.PARQUET", data_page_size=500, **options)
    assert texts_in(tokenize(workspace, "My Data.PARQUET")) == texts


def test_parquet_columns_and_damage(workspace):
    path = workspace.folder / "a.parquet"
    columns = {"n": [1, 2], "page": [{"body": "a"}, {"body": "b"}], "gap": ["a", None], "list": [["a"], []]}
    pq.write_table(pa.table(columns), path)
    assert texts_in(tokenize(workspace, path, "--training.text_field=page.body")) == ["a", "b"]
    assert '"n", "page.body", "gap"' in refusal_of(tokenize(workspace, path))
    gap = tokenize(workspace, path, "--training.text_field=gap")
    assert (texts_in(gap), "skipped 1 null" in gap.stderr) == (["a"], True)
    for field, cause in (("n", "one string"), ("list", "one string")):
        assert cause in refusal_of(tokenize(workspace, path, f"--training.text_field={field}"))
    path.write_bytes(path.read_bytes()[:-20])
    assert "a.parquet: the file is damaged or cut short" in refusal_of(tokenize(workspace, path))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_as_save_to_disk_lays_it_out(workspace, kind, writer):
    folder = workspace.folder / "saved"
    for split, texts in (("train", [None, *documents()]), ("test", ["held out"])):
        (folder / split).mkdir(parents=True)
        table = pa.table({"n": range(len(texts)), "text": pa.array(texts, kind)})
        for name in ("data-00000-of-00001.arrow", "cache-0123.arrow"):
            with writer(folder / split / name, table.schema) as file:
                file.write_table(table, max_chunksize=7)
        (folder / split / "state.json").write_text('{"_data_files": []}')
    (folder / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert texts_in(tokenize(workspace, folder)) == documents()
    path = folder / "train" / "data-00000-of-00001.arrow"
    path.write_bytes(path.read_bytes()[:-8])
    assert "cut short" in refusal_of(tokenize(workspace, folder))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_read_like_its_folder_and_not_beside_it(workspace, kind):
    folder = workspace.folder / "download" / "corpus"
    (folder / "b").mkdir(parents=True)
    texts = documents()
    write_corpus(folder / "a.jsonl", texts[:20])
    (folder / "b" / "naïve.json.gz").write_bytes(gzip.compress(json.dumps(texts[20:]).encode()))
    write_corpus(folder / "test.jsonl", ["held out"])
    (folder / "README.md").write_text("about")
    archive = Path(shutil.make_archive(folder, kind, folder.parent, "corpus"))
    assert texts_in(tokenize(workspace, archive)) == texts_in(tokenize(workspace, folder.parent)) == texts
    archive.write_bytes(archive.read_bytes()[:300])
    assert archive.name in refusal_of(tokenize(workspace, archive))
    assert not any(workspace.folder.glob("cache/**/drafts/*"))


@pytest.mark.parametrize(("suffix", "compress"), [("xz", lzma.compress), ("bz2", bz2.compress)])
def test_other_compressions_and_their_limits(workspace, suffix, compress):
    path = workspace.folder / f"a.jsonl.{suffix}"
    content = (workspace.folder / "corpus.jsonl").read_bytes()
    path.write_bytes(compress(content[:999]) + compress(content[999:]))
    assert texts_in(tokenize(workspace, path)) == documents()
    path.write_bytes(compress(content)[:-9])
    assert "cut short" in refusal_of(tokenize(workspace, path))
    path.write_bytes(compress(b" " * (1 << 20)) * 600)
    assert "unpacks to more than the limit" in refusal_of(tokenize(workspace, path))


@pytest.mark.parametrize("dialect", ["excel", "excel-tab", "unix"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tables_as_python_writes_them(workspace, dialect, encoding):
    generator = random.Random(0)
    texts = ["".join(generator.choices('a,;"\t\n é', k=generator.randrange(1, 30_000))) for _ in range(9)]
    with (workspace.folder / "a.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, dialect).writerows([("", "text"), *enumerate(texts)])
    assert texts_in(tokenize(workspace, "a.csv")) == texts


@pytest.mark.parametrize("dtype", ["<u2", "<i4", "<u4", "<i8"])
def test_numpy_files(workspace, dtype):
    ids = np.array([[BOS, 97, 98, EOS], [BOS, 99, 100, EOS]], dtype)
    np.save(workspace.folder / "a.npy", ids)
    assert texts_in(tokenize(workspace, "a.npy")) == ["ab", "cd"]
    ids.tofile(workspace.folder / "b.npy")
    assert texts_in(tokenize(workspace, "b.npy", f"--training.token_dtype={ids.dtype.name}")) == ["ab", "cd"]
    for wrong in (np.asfortranarray(ids), ids.astype(float), ids.astype(">i4")):
        np.save(workspace.folder / "a.npy", wrong)
        assert "little-endian integers in C order" in refusal_of(tokenize(workspace, "a.npy"))


def test_parquet_without_the_helper_says_how_to_get_it(workspace):
    pq.write_table(pa.table({"text": ["a"]}), workspace.folder / "a.parquet")
    alone = shutil.copy(TITAN, workspace.folder)
    assert "scripts/enable_parquet.sh" in refusal_of(tokenize(workspace, "a.parquet", program=alone))


def test_parquet_and_tokens_train_like_the_text(workspace, baseline):
    pq.write_table(pa.table({"text": documents()}), workspace.folder / "corpus.parquet")
    ids = np.array([token for text in documents() for token in (BOS, *text.encode(), EOS)], "<u2")
    (workspace.folder / "tokens").mkdir()
    for number, part in enumerate(np.split(ids, [100, 700])):
        header = np.zeros(256, "<i4")
        header[:3] = 20240520, 1, len(part)
        (workspace.folder / "tokens" / f"{number}.bin").write_bytes(header.tobytes() + part.tobytes())
    for path in ("corpus.parquet", "tokens"):
        assert workspace.train(1, f"--training.dataset_path={path}").curve == baseline.curve


def test_a_shuffled_mixture_resumes_on_another_layout(workspace):
    (workspace.folder / "other.txt").write_text("0123456789" * 50)
    mixture = ("--training.dataset_path=", "--training.dataset_mixture=2:corpus.jsonl,1:other.txt")
    flags = (*mixture, "--training.shuffle", SAVE, "--checkpoint.interval=3")
    whole = workspace.train(1, *flags)
    assert "66.7% corpus.jsonl" in whole.log
    rest = workspace.launch(3, *flags, "--job.dump_folder=run-0", "--checkpoint.load_step=3")
    assert rest.returncode == 0, rest.stderr
    assert "the data in" not in rest.stderr
    again = [row["loss"] for row in read_metrics(workspace.folder / "run-0")[6:]]
    assert again == pytest.approx(whole.column("loss")[3:], abs=1e-5)


def write_first_part(workspace, samples):
    (workspace.folder / "parts").mkdir()
    write_corpus(workspace.folder / "parts" / "1.jsonl", ["a" * (samples * (SEQ_LEN + 1) - 2)])


def test_waiting_for_a_file_outlasts_the_timeout_and_hears_a_signal(workspace):
    write_first_part(workspace, samples=8)
    write_corpus(workspace.folder / "parts" / "2.jsonl", documents())
    tokenize(workspace, "parts/2.jsonl")
    cache = workspace.folder / "cache" / "torchtitan_cpp" / "tokens" / "v2"
    next(cache.glob("*.tokens")).unlink()
    flags = ("--training.dataset_path=parts", SAVE, "--comm.train_timeout_seconds=3")
    with next((cache / "locks").iterdir()).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as a process that is tokenizing the file does
        with running(workspace, 2, *flags) as job:
            job.reach(4)
            time.sleep(5.5)
            job.process.terminate()
            result = job.end()
    assert (result.returncode, job.saved()) == (STOPPED, [4]), result.stderr
    assert "Tokenizing 2.jsonl [" in result.stderr


def test_late_damage_saves_the_job_which_goes_on_once_it_is_mended(workspace):
    write_first_part(workspace, samples=3 * GLOBAL_BATCH)
    second = workspace.folder / "parts" / "2.jsonl"
    second.write_text('{"text": "fine"}\n{"text": \n')
    flags = ("--training.dataset_path=parts", SAVE, "--job.dump_folder=run")
    assert "2.jsonl:2" in refusal_of(workspace.launch(2, *flags))
    assert [path.name for path in workspace.folder.glob("run/checkpoint/step-*")] == ["step-3"]

    write_corpus(second, documents())
    assert workspace.launch(2, *flags).returncode == 0
    expected = workspace.train(2, flags[0]).column("loss")
    assert [row["loss"] for row in read_metrics(workspace.folder / "run")] == expected


def test_too_many_documents_on_one_rank_cost_no_step(workspace):
    # Only the last sample of step 4 has short documents.
    sample = "a" * (SEQ_LEN - 1)
    write_corpus(workspace.folder / "corpus.jsonl", [*[sample] * (4 * GLOBAL_BATCH - 1), *["b"] * 11])
    masking = "--training.document_masking"
    flags = (masking, SAVE, "--job.dump_folder=run")
    result = workspace.launch(3, *flags, "--training.max_documents_per_sequence=10", MAX_RESTARTS=1)
    assert "holds 11 documents" in refusal_of(result)
    assert [path.name for path in workspace.folder.glob("run/checkpoint/step-*")] == ["step-3"]

    assert workspace.launch(3, *flags, "--training.max_documents_per_sequence=11").returncode == 0
    expected = workspace.train(3, masking).column("loss")
    assert [row["loss"] for row in read_metrics(workspace.folder / "run")] == expected


def test_held_out_data_with_too_many_documents_is_refused_before_training(workspace):
    write_first_part(workspace, samples=GLOBAL_BATCH)
    write_corpus(workspace.folder / "held.jsonl", ["b"] * 200)
    flags = ("--training.dataset_path=parts", "--training.document_masking", "--validation.enable")
    held_out = ("--validation.dataset_path=held.jsonl", f"--validation.seq_len={SEQ_LEN}")
    result = workspace.launch(2, *flags, *held_out, "--training.max_documents_per_sequence=2")
    assert "held.jsonl" in refusal_of(result)
    assert "step:" not in result.stderr


def test_ranks_that_read_different_data_are_refused(workspace):
    write_corpus(workspace.folder / "stale.jsonl", documents()[:-1])
    script = '[ "${PMIX_RANK:-$PMI_RANK}" = 0 ] || set -- "$@" --training.dataset_path=stale.jsonl; exec "$@"'
    rank = ("sh", "-c", script, "sh", TITAN, "train", "--job.config_file=job.toml")
    result = run(MPIRUN, 2, *rank, cwd=workspace.folder, **workspace.variables)
    assert "ranks 0 and 1 read different data" in refusal_of(result)


def test_a_kill_while_tokenizing_does_no_harm(workspace):
    line = json.dumps({"text": random.Random(0).randbytes(500).hex()}) + "\n"
    (workspace.folder / "big.jsonl").write_text(line * 30_000)
    flags = ("tokenize", "--training.dataset_path=big.jsonl", "--training.token_cache_dir=kept")
    with started(TITAN, *flags, cwd=workspace.folder) as process:
        wait_until(lambda: any(workspace.folder.glob("kept/v2/drafts/*")) or process.poll() is not None)
        process.send_signal(signal.SIGKILL)
    assert "30,000 documents, 30,060,000 tokens" in run(TITAN, *flags, cwd=workspace.folder).stderr
    assert titan(*flags, "--list", cwd=workspace.folder) == "json\tbig.jsonl\n"


def test_verifying_mends_the_token_cache(workspace):
    (workspace.folder / "big.txt").write_text(random.Random(0).randbytes(200_000).hex())
    command = (TITAN, "tokenize", "--training.dataset_path=big.txt", "--training.token_cache_dir=kept")
    assert run(*command, cwd=workspace.folder).returncode == 0
    (entry,) = workspace.folder.glob("kept/v2/*.tokens")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-100] + bytes(100))
    result = run(*command, "--verify", cwd=workspace.folder)
    assert result.returncode == 0
    assert "big.txt is tokenized again" in result.stderr
    assert entry.read_bytes() == whole
