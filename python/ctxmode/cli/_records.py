"""Splits a JSON file into records, holding one record in memory at a time.

A file is a sequence of JSON values, with line breaks anywhere. An array of records is read one element at a time, so
the same code reads both JSON Lines and a JSON array.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from ._errors import CommandError

_CHUNK_BYTES = 1 << 16
# Files joined with `cat` have a byte-order mark wherever one of them began.
_BLANKS = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder()


class Records:
    """Iterates over the records of a stream, each with the number of the line that it starts on.

    An array may be a list of records or a single record. `is_part` returns true for an element that is only part of a
    record, such as a message.
    """

    def __init__(self, stream: BinaryIO, name: str, is_part: Callable[[object], bool]) -> None:
        self.bytes_read = 0
        self._stream = stream
        self._name = name
        self._is_part = is_part
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._text = ""
        self._position = 0
        self._line = 1

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while first := self._peek():
            line = self._line
            if first != "[":
                yield self._value()
                continue
            elements = self._elements()
            for start, element in elements:
                if self._is_part(element):
                    yield line, [element, *(part for _, part in elements)]
                else:
                    yield start, element

    def _elements(self) -> Iterator[tuple[int, Any]]:
        opened = self._line
        self._advance(self._position + 1)
        while self._peek() not in ("]", ""):
            yield self._value()
            if self._peek() == ",":
                self._advance(self._position + 1)
            elif self._peek() not in ("]", ""):
                raise self._error(self._line, f"not valid JSON: the array from line {opened} needs ',' or ']' here")
        if not self._peek():
            raise self._error(opened, "not valid JSON: the file ends before this array does")
        self._advance(self._position + 1)

    def _value(self) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so reading more cannot fix an error that has a line break after it.
                if self._text.find("\n", error.pos) < 0 and self._read():
                    continue
                raise self._invalid(error) from None
            except RecursionError:
                raise self._error(line, "the record is nested too deeply") from None
            except ValueError:
                raise self._error(line, "the record has a number with too many digits") from None
            self._advance(end)
            return line, value

    def _peek(self) -> str:
        """Skips blanks and returns the next character, or "" at the end."""
        while True:
            if blanks := _BLANKS.match(self._text, self._position):
                self._advance(blanks.end())
            if self._position < len(self._text) or not self._read():
                return self._text[self._position : self._position + 1]

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read(self) -> bool:
        # An unfinished record is parsed again after each read. Doubling keeps that linear in its size.
        data = self._stream.read(max(_CHUNK_BYTES, len(self._text) - self._position))
        self.bytes_read += len(data)
        try:
            more = self._utf8.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line = self._line + self._text.count("\n", self._position) + error.object.count(b"\n", 0, error.start)
            raise self._error(line, "the file is not UTF-8 text; save it as UTF-8") from None
        if data:
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(data)

    def _invalid(self, error: json.JSONDecodeError) -> CommandError:
        if _BLANKS.fullmatch(self._text, error.pos):
            return self._error(self._line, "not valid JSON: the record is cut short")
        cause = f"not valid JSON: {error.msg.removesuffix(' at')}"
        if below := self._text.count("\n", self._position, error.pos):
            return self._error(self._line, f"{cause} at line {self._line + below}, column {error.colno}")
        return self._error(self._line, f"{cause} at character {error.pos - self._position + 1} of the record")

    def _error(self, line: int, cause: str) -> CommandError:
        return CommandError(f"{self._name}:{line}: {cause}")
