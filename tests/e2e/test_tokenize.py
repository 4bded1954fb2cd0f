"""`titan tokenize` against the tiktoken library."""

import random

import pytest
import sentencepiece
import tiktoken
import tokenizers

from tests.e2e.harness import documents, titan, write_corpus, write_vocabulary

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
    write_vocabulary(workspace.folder / "tokenizer.model", ranks)
    write_corpus(workspace.folder / "corpus.jsonl", texts)

    encoding = tiktoken.Encoding("random", pat_str=LLAMA_3_PATTERN, mergeable_ranks=ranks, special_tokens={})
    bos, eos = len(ranks), len(ranks) + 1
    printed = workspace.tokenize("--model.tokenizer_path=tokenizer.model")
    for text, ids in zip(texts, printed, strict=True):
        assert ids == [bos, *encoding.encode_ordinary(text), eos], ascii(text)


def test_the_default_tokenizer_is_bytes(workspace):
    assert [bytes(ids[1:-1]).decode() for ids in workspace.tokenize()] == documents()


def write_sentencepiece_like_llama_2(path, texts):
    with path.open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=600,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
        )


@pytest.mark.parametrize(
    ("path", "eos"),
    [("tokenizer.model", "<|end_of_text|>"), ("", "<|end_of_text|>"), ("pieces.model", "</s>")],
    ids=["tiktoken", "bytes", "SentencePiece"],
)
def test_an_exported_tokenizer_gives_the_same_ids(workspace, path, eos):
    generator = random.Random(2)
    write_vocabulary(workspace.folder / "tokenizer.model", random_vocabulary(generator))
    write_sentencepiece_like_llama_2(workspace.folder / "pieces.model", random_texts(generator, 100))
    texts = random_texts(generator, 500)
    write_corpus(workspace.folder / "corpus.jsonl", texts)
    flag = f"--model.tokenizer_path={path}"
    result = workspace.launch(1, flag, "--job.dump_folder=seed", "--checkpoint.create_seed_checkpoint")
    assert result.returncode == 0, result.stderr
    titan("export", "seed/checkpoint/step-0", "exported", cwd=workspace.folder)

    exported = tokenizers.Tokenizer.from_file(str(workspace.folder / "exported" / "tokenizer.json"))
    exported.encode_special_tokens = True  # as ordinary text
    for text, ids in zip(texts, workspace.tokenize(flag), strict=True):
        assert [*exported.encode(text).ids, exported.token_to_id(eos)] == ids, ascii(text)
        assert exported.decode(ids) == text
