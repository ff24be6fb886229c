"""Text that knows which arguments and actions it names, so that a widget can use its own words."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple


class Mention(NamedTuple):
    kind: Literal["argument", "setting", "action"]
    name: str
    value: object
    in_python: str  # How a message writes it.


class Message(str):
    """A string that is made of plain text and mentions, and reads as it should in Python.

    `Message(...)`, `+` and `joined` keep the mentions. An f-string loses them, and the
    screen then shows the Python wording.
    """

    parts: tuple[str | Mention, ...]

    def __new__(cls, *pieces: object) -> "Message":
        parts: list[str | Mention] = []
        for piece in pieces:
            part = piece if isinstance(piece, Mention) else str(piece)
            parts += part.parts if isinstance(part, Message) else [part]
        text = "".join(part.in_python if isinstance(part, Mention) else part for part in parts)
        message = super().__new__(cls, text)
        message.parts = tuple(parts)
        return message

    def __str__(self) -> str:
        return self  # So that str() of an error or a warning still has the mentions.

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, self.parts

    def worded(self, label: Callable[[Mention], str]) -> str:
        """With each mention in other words. All other text stays as it is."""
        return "".join(label(part) if isinstance(part, Mention) else part for part in self.parts)


def joined(separator: str, texts: Iterable[str]) -> Message:
    """Like `separator.join(texts)`."""
    return Message(*[piece for text in texts for piece in (separator, text)][1:])


def argument(name: str, ending: str = "") -> Message:
    """An argument, by its name and an ending such as "=" or "='int8'"."""
    return Message(Mention("argument", name, None, name + ending))


def setting(name: str, value: object, in_python: str = "") -> Message:
    """An argument with a value, by default as in loss='mse'."""
    return Message(Mention("setting", name, value, in_python or f"{name}={value!r}"))


def action(name: str, in_python: str, value: object = None) -> Message:
    """Something for the user to do, such as a call."""
    return Message(Mention("action", name, value, in_python))


DEQUANTIZE = action("dequantize", "om.dequantize(model)")
SHUFFLE = action("shuffle", "set shuffle=True")
PREPARE_FOR_TRAINING = action("prepare_for_training", "om.prepare(model, for_training=True)")
