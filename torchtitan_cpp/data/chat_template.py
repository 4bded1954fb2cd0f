"""Renders conversations with a model's chat template, for `titan`. chat_template.cc embeds this script.

Each line in and out is a JSON object. After a greeting, the first request gives the templates, and each later
one a conversation.
"""

import json
import re
import resource
import signal
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from importlib.metadata import version
from itertools import takewhile
from typing import Any, NoReturn

try:
    import jinja2
    import jinja2.ext
    import jinja2.parser
    import jinja2.sandbox
except ImportError:
    sys.exit(1)

Message = dict[str, Any]

OLDEST_SAFE_JINJA = [3, 1, 6]  # a template could leave the sandbox of earlier ones
MOST_BYTES = 4 << 30
PLACEHOLDER = "\ue000placeholder\ue001"
ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function_response": "tool",
}
OTHER_ROLES = {"system", "developer", "user", "assistant", "tool", "function", "ipython", "environment"}


class RejectedError(Exception):
    """The conversation cannot be used. The message says why."""


class GenerationTag(jinja2.ext.Extension):
    """transformers' {% generation %} block, which adds nothing to the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def compile_template(source: str) -> jinja2.Template:
    """With the settings and the functions that transformers gives a template."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(raise_exception=raise_exception, strftime_now=datetime.now().strftime)
    return environment.from_string(source)


def text_of(content: Any) -> Any:
    """Most templates would print a list of parts as Python writes it."""
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise RejectedError("a message has a part that is not text, such as an image")
    return "".join(part["text"] for part in content)


def standard_message(given: Any) -> Message:
    """In OpenAI's form, from that or ShareGPT's."""
    if not isinstance(given, dict):
        raise RejectedError(f"each message must be an object, but one is {json.dumps(given):.40}")
    renamed = {"from": "role", "value": "content"}
    message: Message = {renamed.get(key) or key: value for key, value in given.items() if value is not None}
    if "role" not in message or not message.keys() & {"content", "tool_calls", "function_call"}:
        raise RejectedError(f"a message needs role and content, or from and value, but one has {list(given)}")
    role = str(message["role"]).strip().lower()
    if role == "function_call":
        calls = json.loads(message["content"])
        calls = [
            {"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])
        ]
        return {"role": "assistant", "content": "", "tool_calls": calls}
    if role not in ROLES and role not in OTHER_ROLES:
        raise RejectedError(f"the role {role!r:.40} is none of system, user, assistant and tool")
    message["role"] = ROLES.get(role, role)
    if "content" in message:
        message["content"] = text_of(message["content"])
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def shared_length(a: Sequence[str], b: Sequence[str]) -> int:
    """In characters, of the items that both begin with."""
    return sum(len(item) for item, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


class Conversation:
    def __init__(self, setup: Message, request: Message):
        self.markers: re.Pattern[str] = setup["markers"]
        self.seconds: float = setup["seconds"]
        self.messages = [standard_message(message) for message in request["messages"]]
        tools = request.get("tools") or None
        templates = setup["templates"]
        name = "tool_use" if tools and "tool_use" in templates else "default"
        if name not in templates:
            raise RejectedError(
                f"none of the chat templates {list(templates)} is the default; set model.chat_template"
            )
        self.template: jinja2.Template = templates[name]
        self.variables = setup["tokens"] | {"tools": tools, "documents": None} | request.get("variables", {})

    def render(self, messages: list[Message], prompts: bool = False) -> str:
        signal.setitimer(signal.ITIMER_REAL, self.seconds)  # which ends this process
        try:
            return self.template.render(self.variables, messages=messages, add_generation_prompt=prompts)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def parts(self, text: str) -> list[str]:
        """Special tokens, and the texts between them."""
        return [part for part in self.markers.split(text) if part]

    def answers(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the assistant's turns that count lie in `text`, the whole conversation."""
        end = 0
        for turn, message in enumerate(self.messages):
            if message["role"] != "assistant":
                continue
            begin, end = self.appended_turn(text, turn) or self.rewritten_turn(text, turn, end)
            for call in message.get("tool_calls", []):
                if call.get("function", call).get("name", "") not in text[begin:end]:
                    raise RejectedError(f"the chat template leaves out the tool call of message {turn + 1}")
            if message.get("weight", 1) != 0:
                yield begin, end

    def appended_turn(self, text: str, turn: int) -> tuple[int, int] | None:
        """For a template that only ever adds to what it has written."""
        if turn == 0:
            return None
        prompt, answered = self.render(self.messages[:turn], True), self.render(self.messages[: turn + 1])
        return (
            (len(prompt), len(answered))
            if answered.startswith(prompt) and text.startswith(answered)
            else None
        )

    def rewritten_turn(self, text: str, turn: int, earliest: int) -> tuple[int, int]:
        """A placeholder for the turn shows what surrounds it once the later turns are there."""
        stand_in = [*self.messages[:turn], {"role": "assistant", "content": PLACEHOLDER}]
        try:
            before, found, after = self.render(stand_in + self.messages[turn + 1 :]).partition(PLACEHOLDER)
        except jinja2.TemplateError:
            return self.moved_turn(text, stand_in, earliest)
        begin = self.end_of_prompt(before, earliest)
        rest = after[self.length_of_ending(after) :]
        end = len(text) - len(rest)
        if not (
            found and text.startswith(before[:begin]) and text.endswith(rest) and earliest <= begin <= end
        ):
            raise RejectedError(f"it is not clear where the chat template puts message {turn + 1}")
        return begin, end

    def moved_turn(self, text: str, stand_in: list[Message], earliest: int) -> tuple[int, int]:
        """Where a tool's result cannot follow the placeholder, the turn is looked for as it was written."""
        before = self.render(stand_in).partition(PLACEHOLDER)[0].rstrip()
        answered = self.render(self.messages[: len(stand_in)])
        begin = text.find(answered[len(before) :], earliest)
        if begin < 0 or not answered.startswith(before):
            raise RejectedError(f"it is not clear where the chat template puts message {len(stand_in)}")
        return begin, begin + len(answered) - len(before)

    def end_of_prompt(self, before: str, earliest: int) -> int:
        """The last generation prompt in `before` may lack its end, such as an opening of the reasoning."""
        question = [{"role": "user", "content": PLACEHOLDER}]
        plain, prompt = (
            self.render(question, prompts).partition(PLACEHOLDER)[2] for prompts in (False, True)
        )
        start = (
            len(plain) if prompt.startswith(plain) else shared_length(self.parts(plain), self.parts(prompt))
        )
        header = prompt[start:].lstrip() or prompt.lstrip()  # without one, what closes the question
        at = before.rfind(self.parts(header)[0].rstrip(), earliest) if header else -1
        return len(before) if at < 0 else at + shared_length(before[at:], header)

    def ending(self) -> str:
        """What closes the assistant's turn when it is the last."""
        exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": PLACEHOLDER}]
        return self.render(exchange).partition(PLACEHOLDER)[2]

    def length_of_ending(self, after: str) -> int:
        """An earlier turn may be closed by less than the last one is, or by another marker."""
        ending = self.ending()
        if after.startswith(ending):
            return len(ending)
        shared = shared_length(self.parts(ending), self.parts(after))
        marker = self.markers.match(after, shared)
        return marker.end() if marker and not self.markers.search(after[:shared]) else shared


def answer(setup: Message, request: Message) -> Message:
    conversation = Conversation(setup, request)
    text = conversation.render(conversation.messages, request["prompts"])
    if request["prompts"]:
        return {"text": text, "ending": conversation.ending()}
    spans = [[len(text[:edge].encode()) for edge in span] for span in conversation.answers(text)]
    return {"text": text, "spans": spans}


def prepare(setup: Message) -> None:
    signal.setitimer(signal.ITIMER_REAL, setup["seconds"])  # compiling evaluates constants
    setup["templates"] = {name: compile_template(source) for name, source in setup["templates"].items()}
    signal.setitimer(signal.ITIMER_REAL, 0)
    names = sorted(setup["markers"], key=len, reverse=True)
    setup["markers"] = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")


def main() -> None:
    if [int(part) for part in re.findall(r"\d+", version("jinja2"))] < OLDEST_SAFE_JINJA:
        sys.exit(1)
    print("{}", flush=True)
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES if most < 0 else min(most, MOST_BYTES), most))
    setup: Message = {}
    for line in sys.stdin.buffer:
        try:
            reply = {}
            if setup:
                reply = answer(setup, json.loads(line))
            else:
                setup = json.loads(line)
                prepare(setup)
        except RejectedError as cause:
            reply = {"error": str(cause)}
        except jinja2.TemplateSyntaxError as cause:
            reply = {"error": f"line {cause.lineno} of the chat template is not valid Jinja: {cause}"}
        except Exception as cause:
            reply = {
                "error": f"the chat template rejects this conversation: {str(cause) or type(cause).__name__}"
            }
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
