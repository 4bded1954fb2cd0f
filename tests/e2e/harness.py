"""Tiny jobs, run through run_llama_train.sh as a user would."""

import base64
import itertools
import json
import random
from dataclasses import dataclass
from pathlib import Path

from tests.processes import BIN, ROOT, Result, run

LAUNCHER = ROOT / "run_llama_train.sh"
TITAN = BIN / "titan"

STEPS = 6
SEQ_LEN = 32
GLOBAL_BATCH = 6

# No dimension is a multiple of 3, so three ranks get uneven shards.
SHAPE = """
[model]
flavor = "debugmodel"
dim = 64
n_layers = 2
n_heads = 4
n_kv_heads = 2
ffn_dim = 112
"""
SETTINGS = f"""
[job]
device = "cpu"
[metrics]
log_freq = 1
[optimizer]
lr = 3e-3
[training]
dataset_path = "corpus.jsonl"
seq_len = {SEQ_LEN}
steps = {STEPS}
warmup_steps = 2
mixed_precision_param = "float32"
"""


def documents() -> list[str]:
    generator = random.Random(0)
    words = [
        "the",
        "rank",
        "shards",
        "a",
        "weight",
        "and",
        "gathers",
        "it",
        "before",
        "each",
        "block",
        "naïve",
    ]
    return [" ".join(generator.choices(words, k=generator.randrange(40))) for _ in range(60)]


def write_corpus(path: Path, texts: list[str]) -> None:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def write_vocabulary(path: Path, ranks: dict[bytes, int]) -> None:
    path.write_text("".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()))


def read_metrics(dump_folder: Path) -> list[dict]:
    return [json.loads(line) for line in (dump_folder / "metrics.jsonl").read_text().splitlines()]


def titan(*arguments: object, cwd: Path = ROOT, **variables: object) -> str:
    result = run(TITAN, *arguments, cwd=cwd, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


@dataclass
class Job:
    log: str
    metrics: list[dict]

    def column(self, key: str) -> list:
        return [row[key] for row in self.metrics]

    @property
    def curve(self) -> list[tuple[float, float]]:
        return list(zip(self.column("loss"), self.column("grad_norm"), strict=True))


class Workspace:
    """A working directory outside the checkout, with a config and a corpus named by relative paths."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.variables = {"XDG_CACHE_HOME": folder / "cache", "TITAN_SETUP": "none", "LOG_RANK": None}
        self.numbers = itertools.count()
        (folder / "job.toml").write_text(SHAPE + SETTINGS)
        (folder / "shapeless.toml").write_text(SETTINGS)
        write_corpus(folder / "corpus.jsonl", documents())

    def launch(self, ranks: int, *flags: str, **variables: object) -> Result:
        variables = self.variables | {"NGPU": ranks, "CONFIG_FILE": "job.toml"} | variables
        batch = f"--training.batch_size={max(1, GLOBAL_BATCH // ranks)}"
        return run(LAUNCHER, batch, *flags, cwd=self.folder, **variables)

    def train(self, ranks: int, *flags: str, **variables: object) -> Job:
        dump_folder = f"run-{next(self.numbers)}"
        result = self.launch(ranks, f"--job.dump_folder={dump_folder}", *flags, **variables)
        assert result.returncode == 0, result.stderr
        return Job(result.stderr, read_metrics(self.folder / dump_folder))

    def tokenize(self, *flags: str) -> list[list[int]]:
        flags = ("--job.config_file=job.toml", *flags, "--print")
        printed = titan("tokenize", *flags, cwd=self.folder, **self.variables)
        return [json.loads(line) for line in printed.splitlines()]
