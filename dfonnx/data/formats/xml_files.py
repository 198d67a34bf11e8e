"""XML files as trees whose elements know their line."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from dfonnx.errors import DataError
from dfonnx.files import read_text


@dataclass
class Element:
    tag: str
    line: int
    attributes: dict[str, str] = field(default_factory=dict)
    text: str = ""
    children: list[Element] = field(default_factory=list)

    def child(self, tag: str) -> Element:
        """The direct child, or an empty stand-in. An object's parts have names and boxes too, one level down."""
        return next((child for child in self.children if child.tag == tag), Element(tag, self.line))

    def named(self, tag: str) -> list[Element]:
        return [child for child in self.children if child.tag == tag]


def parse(path: Path) -> Element:
    parser = expat.ParserCreate()
    stack = [Element("", 0)]
    pieces: list[list[str]] = [[]]  # of each open element's text. Adding each to a string would take quadratic time

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag, parser.CurrentLineNumber, attributes)
        stack[-1].children.append(element)
        stack.append(element)
        pieces.append([])

    def add_text(text: str) -> None:
        pieces[-1].append(text)

    def end(tag: str) -> None:
        stack.pop().text = "".join(pieces.pop()).strip()

    def refuse_doctype(*declaration: object) -> None:
        # Its entities could read other files, or expand without end.
        raise DataError(f"{path}: line {parser.CurrentLineNumber} has a DOCTYPE, which is not read. Remove it.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = add_text, refuse_doctype
    try:
        parser.Parse(read_text(path), True)
    except expat.ExpatError as cause:
        reason = expat.ErrorString(cause.code)
        raise DataError(f"{path}: line {cause.lineno} is not valid XML ({reason}). Mend the file.") from None
    return stack[0].children[0]
