"""A record as the text that a language model reads, and where each of its turns stands in that."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from privaudit.audit.data.chats import ASSISTANT, WORDS, Chat, MalformedError, Message
from privaudit.audit.data.personal.finder import finder_for
from privaudit.audit.data.texts import edited
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.personal import PersonalData

PROMPT = "{prompt}"
ON_NEW_LINE = PROMPT + "\n"
# What teams put before an answer, when they use no chat template. TRL puts nothing.
USUAL_JOINTS = (
    PROMPT,
    PROMPT + " ",
    ON_NEW_LINE,
    f"Question: {PROMPT}\nAnswer: ",
    f"### Instruction:\n{PROMPT}\n\n### Response:\n",
)
DAY = date(2024, 7, 26)  # for a template that writes the date, or no two audits would agree
STAND_IN = "\ue000"  # of private use, so no text has it
NO_TEMPLATE = (
    "The records are conversations, but the model's tokenizer has no chat template, so it is "
    "unknown how they were written out. Save the tokenizer with the template that training used, "
    "or give each conversation as the text that the model was trained on."
)
NEEDS_PAIRS = (
    "A sequence-to-sequence model takes pairs of two plain texts. Name the column of inputs with "
    "--prompt, and that of their answers with --text."
)


class Turn(NamedTuple):
    start: int
    end: int
    is_answer: bool
    opens: int  # where a model begins to write it, with any markup


@dataclass(frozen=True, slots=True)
class Rendered:
    text: str
    turns: tuple[Turn, ...]
    is_plain: bool = False  # a single text, with nothing before it
    has_markup: bool = False  # a chat template wrote it, with any start token
    source: str | None = None  # what the encoder of a sequence-to-sequence model reads
    left_out: int = 0  # turns that the template does not show

    def before(self, place: int) -> str:
        """All that the model has been given when it comes to that place."""
        return f"{self.source or ''} {self.text[:place]}"


@dataclass(frozen=True)
class Style:
    """How training wrote the records out."""

    joint: str | None = ON_NEW_LINE  # what stands before a pair's answer. None: the chat template
    answers_only: bool = False  # it is known to have learned no other turns
    masks: PersonalData | None = None  # what it hid


def usual_joint(tokenizer: Any, has_encoder: bool) -> str | None:
    return PROMPT if has_encoder else None if tokenizer.chat_template else ON_NEW_LINE


def as_plain(text: str) -> Rendered:
    return Rendered(text, (Turn(0, len(text), True, 0),), is_plain=True)


def render(record: str, tokenizer: Any, style: Style, *, has_encoder: bool = False) -> Rendered:
    if style.masks is not None:
        record = edited(record, finder_for(style.masks).masked)
    chat = Chat.in_cell(record)
    if has_encoder and (chat is None or not chat.is_pair):
        raise InputError(NEEDS_PAIRS)
    if chat is None:
        return as_plain(record)
    if not chat.is_pair or (style.joint is None and not has_encoder):
        return _by_template(chat, tokenizer)
    prompt, answer = chat.texts
    before, _, after = (style.joint or PROMPT).partition(PROMPT)
    asked = before + prompt + after
    if has_encoder:
        return Rendered(answer, (Turn(0, len(answer), True, 0),), source=asked)
    question = Turn(len(before), len(before + prompt), False, 0)
    return Rendered(
        asked + answer, (question, Turn(len(asked), len(asked + answer), True, len(asked)))
    )


def _by_template(chat: Chat, tokenizer: Any) -> Rendered:
    """A turn is the part of the text that changes with it. That holds whatever a template does."""
    if not tokenizer.chat_template:
        raise InputError(NO_TEMPLATE)

    def written(messages: list[Message], *, open_ended: bool = False) -> str:
        try:
            how = {"tools": chat.tools, "tokenize": False, "add_generation_prompt": open_ended}
            return str(tokenizer.apply_chat_template(messages, strftime_now=DAY.strftime, **how))
        except Exception as error:  # a template may raise anything, and quote the record
            raise MalformedError(
                f"is refused by the model's chat template ({type(error).__name__}), as happens "
                "with a role that it lacks or with turns that do not alternate"
            ) from None

    messages, turns, left_out = chat.messages, list[Turn](), 0
    text = written(messages)
    for place, (message, said) in enumerate(zip(messages, chat.texts, strict=True)):
        other = written([*messages[:place], _blanked(message), *messages[place + 1 :]])
        start, end = _difference(text, other)
        if start >= end:
            left_out += bool(said.strip())
            continue
        turn = Turn(start, end, message["role"] == ASSISTANT, start)
        if "tool_calls" in message and place:
            lead = written(messages[:place], open_ended=True)
            turn = turn._replace(opens=min(len(lead), start)) if text.startswith(lead) else turn
        turns.append(turn)
    return Rendered(text, tuple(sorted(turns)), has_markup=True, left_out=left_out)


def _blanked(message: Message) -> Message:
    def blank(call: dict[str, Any]) -> dict[str, Any]:
        function = call.get("function", call)
        arguments = STAND_IN if isinstance(function.get("arguments"), str) else {STAND_IN: STAND_IN}
        function = {**function, "name": STAND_IN, "arguments": arguments}
        return {**call, "function": function} if "function" in call else function

    calls = {"tool_calls": [*map(blank, message["tool_calls"])]} if "tool_calls" in message else {}
    return {**message, **{key: STAND_IN for key in WORDS if message.get(key)}, **calls}


def _difference(text: str, other: str) -> tuple[int, int]:
    """Where the text differs from the other."""

    def alike(one: str, two: str) -> int:
        places = range(min(len(one), len(two)))
        return bisect_left(places, True, key=lambda last: one[: last + 1] != two[: last + 1])

    start = alike(text, other)
    return start, len(text) - alike(text[start:][::-1], other[start:][::-1])
