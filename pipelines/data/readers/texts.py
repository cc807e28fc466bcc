"""Finding a language model's records in a table: texts, conversations, or prompts and answers."""

from dataclasses import replace

import pandas as pd

from privaudit.audit.data.chats import Chat, MalformedError, are_chats, is_chat
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.data_file import DataFile, as_text

USUAL = ("text", "messages", "conversations")
PROMPT, COMPLETION = PAIR = ("prompt", "completion")  # as TRL names a pair
MOST_TURNS = 12  # that get a column of their own


def with_texts(file: DataFile, data: Data) -> DataFile:
    """The file with one column of records, in which a conversation or a pair is one cell."""
    if file.table.columns.empty:
        raise InputError(f"{file.name} holds no rows. Check that it is the right file.")
    column, prompt = _columns(file, data)
    cells = file.table[file.find(column)]
    if cells.empty or (prompt is None and not are_chats(cells)):
        return replace(file, text=column)
    tools = file.table[found] if (found := file.find("tools")) else [None] * len(cells)
    sides = [_cells(file, name) for name in (prompt, column) if name]
    chats = []
    for row, given in enumerate(zip(*sides, tools, strict=True)):
        try:
            if prompt is None and not is_chat(given[0]):
                raise MalformedError("is not a whole list of messages, unlike the others")
            chats.append(Chat.of(*given) if prompt is None else Chat.of_pair(*given))
        except MalformedError as error:
            raise InputError(f"{file.place(row)}: the record {error}. Mend or remove it.") from None
    # A turn can be stored by itself, so the searches for stored and erased records get each apart.
    turns = pd.DataFrame([dict(enumerate(one.texts[:MOST_TURNS])) for one in chats], cells.index)
    table = file.table.assign(**{str(cells.name): [chat.cell for chat in chats]})
    table = table.drop(columns=[found] if found and found != cells.name else [])
    table = table.join(turns.rename(columns=lambda place: f"(turn {place + 1})"))
    if prompt is not None and cells.name != file.find(prompt):
        table[file.find(prompt)] = turns[0]
    return replace(file, table=table, text=column, prompt=prompt)


def _columns(file: DataFile, data: Data) -> tuple[str, str | None]:
    """The column of texts, and that of any prompts."""
    column = data.text or next(filter(file.find, USUAL), None)
    is_usual_pair = column is None and all(map(file.find, PAIR))
    prompt = data.prompt or (PROMPT if is_usual_pair else None)
    roles = (data.id, data.subject, prompt, "tools", *data.drop, *data.sensitive)
    others = [str(name) for name in file.table.columns if name not in map(file.find, roles)]
    if column is None and prompt and file.find(COMPLETION):
        column = COMPLETION
    column = column or (others[0] if len(others) == 1 else USUAL[0])
    for name, what, option in ((prompt, "prompts", "--prompt"), (column, "text", "--text")):
        if name is not None and file.find(name) is None:
            raise InputError(
                f"{file.name} has no column {name!r}. Name that of the {what} with {option}. It "
                f"may be one of: {', '.join(others[:30])}."
            )
    if file.find(prompt) == file.find(column):
        raise InputError("--prompt and --text name the same column. Give the answers as --text.")
    return column, prompt


def _cells(file: DataFile, name: str) -> list[object]:
    """A column's cells. An answer that is a number reads as it was typed."""
    column = file.table[file.find(name)]
    numbers = as_text(file, name) if column.dtype.kind in "iuf" else None
    return list(column if numbers is None else numbers)
