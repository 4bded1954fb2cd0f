"""A Hugging Face folder with a chat template, and conversations to tune it on."""

import json

from tests.e2e.harness import TITAN, documents
from tests.processes import run

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def write_chat_model(folder):
    flags = [
        "--model.dim=64",
        "--model.n_layers=1",
        "--model.ffn_dim=64",
        "--model.n_heads=4",
        "--job.device=cpu",
    ]
    for arguments in (
        ["train", *flags, "--training.seq_len=256", "--training.batch_size=1", "--training.steps=1"],
        ["export", "outputs/checkpoint/step-1", "model"],
    ):
        result = run(TITAN, *arguments, cwd=folder)
        assert result.returncode == 0, result.stderr
    (folder / "model" / "chat_template.jinja").write_text(TEMPLATE)
    return folder / "model"


def write_chats(path):
    chats = [
        [{"role": "user", "content": text[:20]}, {"role": "assistant", "content": text[20:60]}]
        for text in documents()
        if len(text) > 30
    ]
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
