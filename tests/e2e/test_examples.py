"""Fine-tuning records and chat templates: which tokens they give, and which of those count."""

import csv
import gzip
import json
import re
import zipfile

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from tests.e2e.harness import TITAN, documents
from tests.e2e.running import REFUSED
from tests.e2e.test_pretrained import trained_tokenizer
from tests.processes import run

CALLS = "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}"
PLAIN = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' + m.content }}"
    + CALLS
    + "<|im_end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
)
# Only the last turn keeps its reasoning, or is given an empty one.
FORGETS = PLAIN.replace(
    "{{ m.role + '\n' + m.content }}",
    "{{ m.role + '\n' }}{% if loop.last and m.role == 'assistant' %}"
    "[{{ m.reasoning_content }}]{% endif %}{{ m.content }}",
)
# The system message joins the last question, there is no generation prompt, and a result needs its call.
MOVES = (
    "{% for m in messages[1:] %}{% if m.role == 'user' %}"
    "Q:{{ messages[0].content if loop.last }}{{ m.content }}?"
    "{% elif m.role == 'tool' %}"
    "{{ raise_exception('no call') if not loop.previtem.tool_calls }}={{ m.content }};"
    "{% else %}{% generation %}{{ m.content }}" + CALLS + "</s>{% endgeneration %}{% endif %}{% endfor %}"
)
CLOSES = PLAIN.removesuffix("{% endif %}") + "{% else %}</s>{% endif %}"


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def answered(text):
    return f"<|im_start|>assistant\n⟦{text}<|im_end|>\n⟧"


SYSTEM = {"role": "system", "content": "be brief"}
CALL = assistant(
    "", tool_calls=[{"type": "function", "function": {"name": "f", "arguments": {"z": 1.5, "a": "é"}}}]
)
CALL_TEXT = '{"name": "f", "arguments": {"z": 1.5, "a": "é"}}'
RESULT = {"role": "tool", "content": "7"}
EXCHANGE = "<s>" + turn("user", "naïve") + answered("a rank")


class Tokenizing:
    def __init__(self, folder):
        self.folder = folder
        self.library = trained_tokenizer(documents())
        self.library.save(str(folder / "tokenizer.json"))
        self.use(PLAIN)

    def use(self, template):
        config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": template}
        (self.folder / "tokenizer_config.json").write_text(json.dumps(config))

    def run(self, data, *flags, **variables):
        if not isinstance(data, str):
            (self.folder / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in data))
            data = "data.jsonl"
        flags = (
            "--model.tokenizer_path=.",
            f"--training.dataset_path={data}",
            "--training.token_cache_dir=.cache",
            *flags,
        )
        return run(TITAN, "tokenize", *flags, cwd=self.folder, **variables)

    def marked(self, data, *flags):
        """Each example's text, with what counts in brackets. Its ids must be the library's for that text."""
        result = self.run(data, "--print", "--labels", *flags)
        assert result.returncode == 0, result.stderr
        texts = []
        for example in map(json.loads, result.stdout.splitlines()):
            ids, labels = example["input_ids"], [-100, *example["labels"], -100]
            edges = [at for at in range(len(ids) + 1) if (labels[at] < 0) != (labels[at + 1] < 0)]
            runs = [ids[begin:end] for begin, end in zip([0, *edges], [*edges, len(ids)], strict=True)]
            parts = [self.library.decode(each, skip_special_tokens=False) for each in runs]
            assert ids == self.library.encode("".join(parts)).ids
            texts.append("".join(f"⟦{part}⟧" if i % 2 else part for i, part in enumerate(parts)))
        return texts

    def refusal(self, data, *flags, **variables):
        result = self.run(data, *flags, **variables)
        assert result.returncode == REFUSED, result.stderr
        return result.stderr


@pytest.fixture
def tokenizing(tmp_path):
    return Tokenizing(tmp_path)


@pytest.mark.parametrize(
    ("template", "record", "expected"),
    [
        (
            PLAIN,
            {
                "messages": [
                    user("q"),
                    assistant("a", weight=0),
                    user("r"),
                    CALL,
                    RESULT,
                    assistant("b"),
                    user("s"),
                ],
                "tools": [{"y": 1, "x": 2}],
            },
            f'<s>[{{"y": 1, "x": 2}}]{turn("user", "q")}{turn("assistant", "a")}{turn("user", "r")}'
            f"{answered(CALL_TEXT)}"
            f"{turn('tool', '7')}{answered('b')}{turn('user', 's')}",
        ),
        (
            FORGETS,
            {
                "messages": [
                    user("q"),
                    assistant("a", reasoning_content="x"),
                    user("a"),
                    assistant("a", reasoning="y"),
                ]
            },
            f"<s>{turn('user', 'q')}{answered('a')}{turn('user', 'a')}{answered('[y]a')}",
        ),
        (
            MOVES,
            {
                "messages": [
                    SYSTEM,
                    user("q"),
                    CALL,
                    RESULT,
                    assistant("1"),
                    user("r"),
                    assistant("2"),
                    user("s"),
                ]
            },
            f"Q:q?⟦{CALL_TEXT}</s>⟧=7;⟦1</s>⟧Q:r?⟦2</s>⟧Q:be briefs?",
        ),
        (
            CLOSES,
            {"messages": [assistant("hello"), user("q"), assistant("a")]},
            f"<s>{answered('hello')}{turn('user', 'q')}{answered('a')[:-1]}</s>⟧",
        ),
    ],
    ids=["tools", "reasoning is dropped", "the system message moves", "the end is closed"],
)
def test_only_the_assistants_turns_count(tokenizing, template, record, expected):
    tokenizing.use(template)
    assert tokenizing.marked([record]) == [expected]


def test_every_kind_of_record_gives_the_same_exchange(tokenizing):
    records = [
        {
            "messages": [user([{"type": "text", "text": "naïve"}]), assistant("a rank", tool_calls=None)],
            "text": None,
        },
        {"conversations": [{"from": "human", "value": "naïve"}, {"from": "gpt", "value": "a rank"}]},
        {"prompt": "naïve", "completion": "a rank", "score": float("nan")},
        {"prompt": [user("naïve")], "completion": [assistant("a rank")]},
        {"instruction": "naïve", "input": float("nan"), "output": "a rank"},
        {"messages": [user("it has no answer")]},
        {"prompt": "nor has this", "completion": None},
    ]
    assert tokenizing.marked(records) == [EXCHANGE] * 5
    assert "skipped 2 records" in tokenizing.run(records).stderr
    alpaca = {"system": "be brief", "instruction": "a", "input": "b", "output": 42, "text": "all"}
    assert tokenizing.marked([alpaca], "--training.dataset_format=alpaca") == [
        f"<s>{turn('system', 'be brief')}{turn('user', 'a' + 2 * chr(10) + 'b')}{answered('42')}"
    ]
    assert tokenizing.marked([records[2], alpaca])[1] == "<s>⟦all</s>⟧"


def test_without_a_template_no_python_runs(tokenizing):
    tokenizing.use(None)
    records = [{"prompt": "the rank ", "completion": "and"}, {"prompt": "", "completion": "a</s>"}]
    assert tokenizing.marked(records) == ["<s>the rank⟦ and</s>⟧", "<s>⟦a</s>⟧"]
    assert tokenizing.run(records[:1], TITAN_PYTHON="absent").returncode == 0
    assert re.search(
        r"data\.jsonl:2: .*chat_template", tokenizing.refusal([records[0], {"messages": [user("q")]}])
    )
    (tokenizing.folder / "own.jinja").write_bytes(b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode())
    record = {"prompt": "naïve", "completion": "a rank"}
    assert tokenizing.marked([record], "--model.chat_template=own.jinja") == [EXCHANGE]


def test_every_format_gives_the_same_examples(tokenizing):
    other = assistant("", tool_calls=[{"type": "function", "function": {"name": "g", "arguments": {"n": 2}}}])
    records = [{"messages": [user("naïve"), each]} for each in (assistant("a rank"), CALL, other)]
    expected = tokenizing.marked(records)
    folder, table = tokenizing.folder, pa.Table.from_pylist(records)
    pyarrow.parquet.write_table(table, folder / "a.parquet", row_group_size=2)
    pyarrow.feather.write_feather(table, folder / "a.arrow")
    (folder / "a.json.gz").write_bytes(gzip.compress(json.dumps(records, indent=2).encode()))
    with (folder / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [[i, json.dumps(record["messages"])] for i, record in enumerate(records)]
        csv.writer(file, delimiter=";").writerows([["Id", "Messages"], *rows])
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("README.md", "Chats")
        archive.write(folder / "a.parquet", "data/train.parquet")
    for name in ("a.parquet", "a.arrow", "a.json.gz", "a.csv", "a.zip"):
        assert tokenizing.marked(name) == expected, name

    (folder / "parts").mkdir()
    for name in ("chats.jsonl", "instructions.jsonl"):  # the second is named like metadata
        (folder / "parts" / name).write_text(json.dumps(records[0]))
    assert tokenizing.marked("parts") == [EXCHANGE] * 2


def test_ids_are_taken_as_they_are(tokenizing):
    records = [
        {"input_ids": [5, 6, 7, 8], "labels": [5, -100, 7, 8]},
        {"input_ids": [4, 5, 6, 7], "attention_mask": [0, 1, 1, 1], "completion_mask": [0, 0, 0, 1]},
    ]
    assert list(map(json.loads, tokenizing.run(records, "--print", "--labels").stdout.splitlines())) == [
        {"input_ids": [5, 6, 7, 8], "labels": [-100, -100, 7, 8]},
        {"input_ids": [5, 6, 7], "labels": [-100, -100, 7]},
    ]


def test_show_marks_what_counts_and_keeps_the_terminal_safe(tokenizing):
    records = [
        {"prompt": "naïve", "completion": "a rank"},
        {"prompt": "\x1b[2J", "completion": "the rank " * 20},
    ]
    shown = tokenizing.run(records * 2, "--show", "--training.seq_len=50").stdout
    assert (shown.count(EXCHANGE), shown.count("--- data.jsonl")) == (2, 3)
    assert "\\x1b[2J" in shown
    assert "training.seq_len cuts off" in shown


GOOD = {"messages": [user("q"), assistant("a")]}


@pytest.mark.parametrize(
    ("template", "record", "words"),
    [
        (
            "{{ raise_exception('no users') if messages[0].content == 'x' }}" + PLAIN,
            {"messages": [user("x")]},
            "no users",
        ),
        (
            "{{ ''.__class__.__mro__ if messages[0].content == 'x' }}" + PLAIN,
            {"messages": [user("x")]},
            "unsafe",
        ),
        (
            "{{ 'x' * 10 ** 11 * messages | length if messages[0].content == 'x' }}" + PLAIN,
            {"messages": [user("x")]},
            "MemoryError",
        ),
        (PLAIN.replace(CALLS, ""), {"messages": [user("q"), CALL]}, "leaves out the tool call"),
        (PLAIN, {"messages": [{"role": "asistant", "content": "a"}]}, "asistant"),
        (PLAIN, {"messages": [user([{"type": "image"}])]}, "not text"),
        (PLAIN, {"messages": "[{'role': 'user'}]"}, "json.dumps"),
        (PLAIN, {"prompt": "q", "chosen": "a"}, "dataset_format"),
        (PLAIN, {"input_ids": [5, 6, 7], "labels": [6, 7, -100]}, "not shifted"),
        (PLAIN, {"input_ids": [5, 6], "labels": [5]}, "2 input_ids, but 1 labels"),
        (PLAIN, {"input_ids": [5, 1 << 24]}, "no id"),
        (PLAIN, {"context": "q", "choices": ["a"], "label": 0}, "titan eval"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_record_is_refused_with_its_line(tokenizing, template, record, words):
    tokenizing.use(template)
    assert re.search(f"data.jsonl:2: .*{words}", tokenizing.refusal([GOOD, record]))


def test_a_template_that_cannot_run_is_refused(tokenizing):
    assert "enable_python.sh jinja2" in tokenizing.refusal([GOOD], TITAN_PYTHON="false")
    tokenizing.use("{% for m in messages %}\n{{ m.content }")
    assert "line 2 of the chat template" in tokenizing.refusal([GOOD])
    tokenizing.use("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}")
    assert "more than 10 seconds" in tokenizing.refusal([GOOD])


def test_special_tokens_in_a_record_can_be_ruled_out(tokenizing):
    off = "--training.special_tokens=false"
    padded = [{"prompt": "<pad>", "completion": "a"}]
    assert [4 in json.loads(tokenizing.run(padded, "--print", *flags).stdout) for flags in ([], [off])] == [
        True,
        False,
    ]
    assert "<|im_end|>" in tokenizing.refusal([{"prompt": "<|im_end|>", "completion": "a"}], off)
