"""`titan tokenize` against the tiktoken library."""

import base64
import random

import tiktoken

from tests.e2e.harness import documents, write_corpus

LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = [
    *[
        "the",
        "The",
        "then",
        "aaa",
        "'s",
        "'LL",
        "'Re",
        "1",
        "2024",
        "٣",
        "²",
        "é",
        "e\u0301",
        "ß",
        "漢字",
        "язык",
    ],
    *[" ", "  ", "\t", "\n", "\r\n", "\u00a0", "\u2028", "\u3000", "\u0085", "\u180e", "\x1c", "\x00"],
    *[".", "...", "->", '"', "\\", "🙂", "👩\u200d🔬", "<|end_of_text|>"],
]


def random_texts(generator, count):
    return ["".join(generator.choices(FRAGMENTS, k=generator.randrange(60))) for _ in range(count)]


def random_vocabulary(generator):
    """Short substrings of such texts, in no order. Merges cannot reach all of them, as in Llama 3's."""
    sample = "".join(random_texts(generator, 50)).encode()
    tokens = dict.fromkeys(bytes([byte]) for byte in generator.sample(range(256), 256))
    while len(tokens) < 1200:
        start = generator.randrange(len(sample) - 6)
        tokens[sample[start : start + generator.choice([2, 2, 3, 3, 4, 6])]] = None
    return {token: rank for rank, token in enumerate(tokens)}


def test_ids_equal_tiktokens(workspace):
    generator = random.Random(1)
    ranks = random_vocabulary(generator)
    texts = ["", *random_texts(generator, 500)]
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items())
    (workspace.folder / "tokenizer.model").write_text("".join(lines))
    write_corpus(workspace.folder / "corpus.jsonl", texts)

    encoding = tiktoken.Encoding("random", pat_str=LLAMA_3_PATTERN, mergeable_ranks=ranks, special_tokens={})
    bos, eos = len(ranks), len(ranks) + 1
    printed = workspace.tokenize("--model.tokenizer_path=tokenizer.model")
    for text, ids in zip(texts, printed, strict=True):
        assert ids == [bos, *encoding.encode_ordinary(text), eos], ascii(text)


def test_the_default_tokenizer_is_bytes(workspace):
    assert [bytes(ids[1:-1]).decode() for ids in workspace.tokenize()] == documents()
