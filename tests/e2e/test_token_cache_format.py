"""Version 2 of the token cache, written here from docs/data.md. Every later release must read it."""

import json
import random
import struct

import pytest
import xxhash

from tests.e2e.harness import titan, write_corpus, write_vocabulary

BLOCK_BYTES = 4096


def version_2_entry(documents, id_code):
    ids = [token for document in documents for token in document]
    entry = struct.pack("<8sIIqq", b"TITANTOK", 2, struct.calcsize(id_code), len(ids), len(documents))
    data = struct.pack(f"<{len(ids)}{id_code}", *ids)
    for index, start in enumerate(range(0, len(data), BLOCK_BYTES)):
        block = data[start : start + BLOCK_BYTES]
        entry += block + struct.pack("<Q", xxhash.xxh3_64_intdigest(block, seed=index))
    return entry


def byte_vocabulary(tokens):
    """Each byte is its own id. The other tokens are not UTF-8, so no text merges into them."""
    pieces = [bytes([byte]) for byte in range(256)] + [b"\xff%d" % rank for rank in range(256, tokens)]
    return {piece: rank for rank, piece in enumerate(pieces)}


@pytest.mark.parametrize(("tokens", "id_code"), [(256, "H"), (70_000, "i")])
def test_version_2_is_written_and_read(tmp_path, tokens, id_code):
    write_vocabulary(tmp_path / "tokenizer.model", byte_vocabulary(tokens))
    bos, eos = tokens, tokens + 1
    rng = random.Random(0)
    texts = [rng.randbytes(length).hex() for length in (3, 0, 2500, 40)]
    write_corpus(tmp_path / "corpus.jsonl", texts)
    command = ("tokenize", "--training.dataset_path=corpus.jsonl", "--training.token_cache_dir=kept")
    command += ("--model.tokenizer_path=tokenizer.model",)

    titan(*command, cwd=tmp_path)
    (entry,) = tmp_path.glob("kept/v2/*.tokens")
    assert entry.read_bytes() == version_2_entry([[bos, *text.encode(), eos] for text in texts], id_code)

    # The text does not give these ids, so they can only have come from the entry.
    planted = [[bos, *rng.choices(range(tokens), k=length), eos] for length in (4500, 0, 9)]
    entry.write_bytes(version_2_entry(planted, id_code))
    printed = titan(*command, "--verify", "--print", cwd=tmp_path)
    assert [json.loads(line) for line in printed.splitlines()] == planted
