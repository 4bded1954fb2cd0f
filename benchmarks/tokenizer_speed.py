"""Times `titan tokenize` against each tokenizer's own library, in CPU time, and checks that the ids agree.

    build/venv/bin/python benchmarks/tokenizer_speed.py CORPUS.jsonl TOKENIZER_FILE...

titan's time is that of the whole program, less that of a run on one short document: it includes reading the
JSON and writing the tokens. A library's is that of its encode calls alone.
"""

import argparse
import base64
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sentencepiece
import tiktoken
import tokenizers

TITAN = Path(__file__).resolve().parent.parent / "build/bin/titan"
LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def library_for(path: Path) -> tuple[str, Callable[[str], list[int]]]:
    content = path.read_bytes()
    if content.startswith(b"{"):
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
        tokenizer.encode_special_tokens = True
        return "tokenizers", lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
    if content.startswith(b"\n"):
        return "sentencepiece", sentencepiece.SentencePieceProcessor(model_file=str(path)).encode
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, content.splitlines())}
    encoding = tiktoken.Encoding(path.name, pat_str=LLAMA_3_PATTERN, mergeable_ranks=ranks, special_tokens={})
    return "tiktoken", encoding.encode_ordinary


def run_titan(tokenizer: Path, texts: list[str], *flags: str) -> tuple[float, bytes]:
    """Its CPU seconds, from an empty cache, and its output."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        options = [f"--model.tokenizer_path={tokenizer.resolve()}", "--training.dataset_path=corpus.jsonl"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        output = subprocess.check_output(
            [TITAN, "tokenize", *options, *flags],
            cwd=folder,
            env=os.environ | {"XDG_CACHE_HOME": folder},
            stderr=subprocess.DEVNULL,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def compare(path: Path, texts: list[str], repeats: int) -> None:
    name, encode = library_for(path)
    expected = [encode(text) for text in texts]
    if [json.loads(line)[1:-1] for line in run_titan(path, texts, "--print")[1].splitlines()] != expected:
        raise SystemExit(f"{path}: the ids differ from those of {name}")
    millions = sum(map(len, expected)) / 1e6

    start = time.process_time()
    for text in texts:
        encode(text)
    theirs = millions / (time.process_time() - start)
    loading, _ = run_titan(path, ["a"])
    ours = repeats * millions / (run_titan(path, texts * repeats)[0] - loading)
    print(f"{path}: titan {ours:.1f}, {name} {theirs:.1f} million tokens/s; titan starts in {loading:.2f} s")
    for what, unit in (("letters", "ab"), ("spaces", "  ")):
        seconds = [run_titan(path, [unit * (size // 2)])[0] - loading for size in (10**6, 10**7)]
        print(f"  a run of 1 and of 10 million {what}: {seconds[0]:.2f} and {seconds[1]:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tokenizers", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=20, help="how many times titan gets the corpus")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    texts = [json.loads(line)["text"] for line in options.corpus.read_bytes().splitlines()]
    for path in options.tokenizers:
        compare(path, texts, options.repeats)


if __name__ == "__main__":
    main()
