"""tokenizer.json files, trained and read by the tokenizers library, give its ids."""

import json
import random
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from tests.e2e.harness import documents, titan, write_corpus
from tests.e2e.test_tokenize import FRAGMENTS, LLAMA_3_PATTERN

MARK = "\u2581"
BOS, EOS = "<|begin_of_text|>", "<|end_of_text|>"
TRICKY = [*FRAGMENTS, MARK, BOS, "<think>", "<|end", "<0x41>", "\u017f", "'\u017f", "\u212a", "ǅ", "Ⅷ"]
TRICKY += ["e\u0301", "\u0323", "\u1112\u1161"]
QWEN_PATTERN = LLAMA_3_PATTERN.replace("{1,3}", "")
GPT_4O_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts_of(generator, count, fragments=TRICKY):
    return ["".join(generator.choices(fragments, k=generator.randrange(40))) for _ in range(count)]


def byte_level(*steps, prefix=False, regex=False):
    return pre_tokenizers.Sequence(
        [*steps, pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=regex)]
    )


def split(pattern, behavior="isolated", invert=False):
    return pre_tokenizers.Split(Regex(pattern), behavior, invert)


LLAMA_2_NORMALIZER = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
ALL_BYTES = pre_tokenizers.ByteLevel.alphabet()
FALLBACK = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
STYLES = {
    "Llama 3": {"pre": byte_level(split(LLAMA_3_PATTERN)), "alphabet": ALL_BYTES, "ignore_merges": True},
    "SmolLM2": {"pre": byte_level(pre_tokenizers.Digits(individual_digits=True), regex=True)},
    "GPT-2": {"pre": byte_level(regex=True), "alphabet": ALL_BYTES},
    "Qwen": {"normalizer": normalizers.NFC(), "pre": byte_level(split(QWEN_PATTERN)), "alphabet": ALL_BYTES},
    "Pythia": {"normalizer": normalizers.NFC(), "pre": byte_level(regex=True), "alphabet": ALL_BYTES},
    "a space before each piece": {"pre": byte_level(pre_tokenizers.Digits(), prefix=True, regex=True)},
    "only matches kept": {"pre": byte_level(split(GPT_4O_PATTERN, "removed", True)), "unk_token": "<unk>"},
    "split at a string": {"pre": pre_tokenizers.Split(".", "isolated")},
    "Llama 2": {"normalizer": LLAMA_2_NORMALIZER, "trained_on_words": True, **FALLBACK},
    "merges across words": {"normalizer": LLAMA_2_NORMALIZER, "fallback_bytes": 0xD0, **FALLBACK},
    "Mistral": {
        "pre": pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
        "trained_on_words": True,
        **FALLBACK,
    },
    "Metaspace": {"pre": pre_tokenizers.Metaspace(), "unk_token": "<unk>"},
    "no prefix": {
        "pre": pre_tokenizers.Metaspace(prepend_scheme="never", split=False),
        "ignore_merges": True,
    },
}


def trained(
    generator, pre=None, normalizer=None, alphabet=(), trained_on_words=False, fallback_bytes=256, **bpe
):
    """The training text lacks some fragments, so that some characters or bytes get no token."""
    tokenizer = Tokenizer(models.BPE(**bpe))
    if normalizer:
        tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace() if trained_on_words else pre
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=list(alphabet), special_tokens=["<unk>"], show_progress=False
    )
    fragments = [fragment for fragment in [*TRICKY[:12], *TRICKY[16:]] if fragment not in (BOS, EOS)]
    tokenizer.train_from_iterator(texts_of(generator, 200, fragments), trainer)
    tokenizer.pre_tokenizer = pre

    file = json.loads(tokenizer.to_str())
    vocab = file["model"]["vocab"]
    for byte in range(fallback_bytes if bpe.get("byte_fallback") else 0):
        vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
    vocab.setdefault("theThe", len(vocab))  # which only ignore_merges reaches
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens([BOS, EOS])
    return tokenizer


def assert_same_ids(workspace, tokenizer, texts):
    tokenizer.save(str(workspace.folder / "tokenizer.json"))
    library = Tokenizer.from_file(str(workspace.folder / "tokenizer.json"))
    library.encode_special_tokens = True  # as ordinary text
    write_corpus(workspace.folder / "corpus.jsonl", texts)
    bos, eos = library.token_to_id(BOS), library.token_to_id(EOS)
    for text, ids in zip(texts, workspace.tokenize("--model.tokenizer_path=tokenizer.json"), strict=True):
        assert ids == [bos, *library.encode(text).ids, eos], ascii(text[:200])


@pytest.mark.parametrize("style", STYLES)
def test_ids_equal_the_librarys(workspace, style):
    generator = random.Random(1)
    tokenizer = trained(generator, **STYLES[style])
    long_words = ["".join(generator.choices(["the", "aaa", "é"], k=10_000)), " " * 30_001 + "a"]
    texts = ["", "theThe", *long_words, *texts_of(generator, 400)]
    assert_same_ids(workspace, tokenizer, texts)

    raw = [AddedToken(content, normalized=False) for content in ("<think>", "<|end", "of_text", "  ", "   ")]
    tokenizer.add_tokens([*raw, AddedToken("then", normalized=True), AddedToken("...1", normalized=True)])
    assert_same_ids(workspace, tokenizer, texts)


@pytest.mark.parametrize(
    "step", [split(r"\p{L}"), split(r"\p{N}"), split(r"\s"), pre_tokenizers.Digits()], ids=str
)
def test_every_character_is_of_the_librarys_class(workspace, step):
    """The dot merges with the character after it, unless the two are split."""
    vocab = [*ALL_BYTES, *(f".{byte}" for byte in ALL_BYTES), BOS, EOS]
    model = models.BPE({token: i for i, token in enumerate(vocab)}, [(".", byte) for byte in ALL_BYTES])
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = byte_level(step)
    characters = [*range(0xD800), *range(0xE000, 0x33000)]
    texts = ["".join(f".{chr(c)}" for c in characters[i : i + 64]) for i in range(0, len(characters), 64)]
    assert_same_ids(workspace, tokenizer, texts)


def of_bytes(**steps):
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate([*ALL_BYTES, BOS, EOS])}, []))
    tokenizer.pre_tokenizer = byte_level()
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    return tokenizer


def test_nfc_is_the_librarys_for_every_character_and_for_runs_of_marks(workspace):
    characters = [chr(c) for c in [*range(0x80, 0xD800), *range(0xE000, 0x30000)]]
    pieces = [f"{c}a\u0345{c}\u0334{unicodedata.normalize('NFD', c)}\uac00{c}" for c in characters]
    texts = ["".join(pieces[i : i + 256]) for i in range(0, len(pieces), 256)]
    changing = [c for c in characters if unicodedata.normalize("NFD", c) != c and not "\uac20" < c < "\ud7a4"]
    parts = [part for c in changing for part in unicodedata.normalize("NFD", c)]
    marks = [c for c in characters if unicodedata.combining(c)]
    texts += texts_of(random.Random(4), 3000, [*changing, *parts, *marks, *map(chr, range(0x1100, 0x1200))])
    texts += ["\U000105d2\u0307\U00011382\U000113c9\U00016d63\U00016d67", "a" + "\u0301\u0323" * 100_000]
    assert_same_ids(workspace, of_bytes(normalizer=normalizers.NFC()), texts)


def test_added_tokens_follow_their_flags(workspace):
    generator = random.Random(5)
    names = ["ab", "<x>", "é", "b<"]
    fragments = [*names, "e\u0301", " ", " ", "\n", "_", "1", ".", "c", "中", "\u24b6", "\u00b2", "\u200d"]
    for _ in range(12):
        tokenizer = of_bytes(normalizer=normalizers.NFC())
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        tokenizer.add_tokens(
            [AddedToken(name, **{flag: generator.random() < 0.5 for flag in flags}) for name in names]
        )
        assert_same_ids(workspace, tokenizer, texts_of(generator, 200, fragments))


def test_a_long_plain_text_gives_the_ids_of_the_whole(workspace):
    generator = random.Random(2)
    tokenizer = trained(generator, **STYLES["Llama 2"])
    tokenizer.save(str(workspace.folder / "tokenizer.json"))
    text = "".join(generator.choices(["the", "then", "é", " ", " ", "\n"], k=1_200_000))
    (workspace.folder / "long.txt").write_bytes(text.encode())
    write_corpus(workspace.folder / "corpus.jsonl", [text])
    flag = "--model.tokenizer_path=tokenizer.json"
    assert workspace.tokenize(flag, "--training.dataset_path=long.txt") == workspace.tokenize(flag)


def test_a_run_keeps_and_exports_its_tokenizer(workspace):
    generator = random.Random(3)
    folder = workspace.folder / "tokenizer"
    folder.mkdir()
    tokenizer = trained(generator, **STYLES["SmolLM2"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"bos_token_id": 0}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": BOS, "pad_token": EOS}))
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    flags = ["--model.tokenizer_path=tokenizer", "--job.dump_folder=run", "--checkpoint.enable_checkpoint"]

    def train(steps):
        result = workspace.launch(1, *flags, f"--training.steps={steps}")
        assert result.returncode == 0, result.stderr
        return result.stderr

    train(1)
    assert "tokenizer has changed" not in train(2)
    expected = workspace.tokenize(flags[0])
    (folder / "config.json").write_text(json.dumps({"bos_token_id": 1}))
    assert "BOS and EOS are 1 and" in workspace.launch(1, *flags).stderr

    titan("export", "run/checkpoint/step-2", "exported", cwd=workspace.folder)
    exported = workspace.folder / "exported"
    served = Tokenizer.from_file(str(exported / "tokenizer.json"))
    assert [served.encode(text).ids for text in documents()] == [ids[:-1] for ids in expected]
    config = json.loads((exported / "tokenizer_config.json").read_text())
    assert [config[key] for key in ("bos_token", "eos_token", "pad_token")] == ["<unk>", BOS, EOS]
    assert (exported / "chat_template.jinja").read_text() == "{{ messages }}"
    assert json.loads((exported / "config.json").read_text())["eos_token_id"] == tokenizer.token_to_id(BOS)
    assert workspace.tokenize("--model.tokenizer_path=exported") == expected
