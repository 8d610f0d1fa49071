"""Shapes as rows of a table, such as a spreadsheet saves."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")  # but not a spreadsheet's #REF! or #N/A

_DELIMITERS = "\t;,| "
_COLUMNS = ("batch", "m", "n", "k", "dtype", "layout")
# Other columns are passed over, but not one that seems to say what the product is.
_MEANINGFUL = re.compile(
    r"([abc][ _]?)?(trans(pose[ds]?)?|op|ld|(d|data[ _]?)?types?|precision|layouts?|order|major)"
    r"([ _]?[abc])?|b|batch(es|[ _]?(size|count))|stack|function"
)


def declared_delimiter(line: str) -> str | None:
    """Excel reads a first line such as `sep=;`."""
    found = re.fullmatch(r'\s*"?sep=(.)"?[\s,;]*', line, re.IGNORECASE)
    return found[1] if found else None


class Header(NamedTuple):
    """Names the columns of the lines below it, which may have m, n and k in any order."""

    names: list[str]
    delimiter: str

    @classmethod
    def of(cls, line: str, declared: str = "") -> Self | None:
        # A column that numbers the rows may be called "#", and then starts no comment.
        text = COMMENT.sub("", re.sub(r"(^|(?<=[\t;,|]))#(?=[\t;,|])", "row", line.lower()))
        for delimiter in (x for x in declared + _DELIMITERS if x in text):
            names = _cells([text], delimiter)
            if set(names) >= set("mnk"):
                _require_clear(names)
                return cls(names, delimiter)
        return None

    def has_row(self, line: str) -> bool:
        """Whether there are numbers under m, n and k."""
        cells = dict(zip(self.names, _cells([line], self.delimiter), strict=False))
        return all(cells.get(name, "")[:1].isdigit() for name in "mnk")

    def spelled(self, line: str, later_lines: Iterable[str]) -> str:
        """The row as a typed shape. A quoted cell may go on into later lines."""
        row = _cells(itertools.chain([line], later_lines, _unclosed_quote()), self.delimiter)
        if self.delimiter == " " and self.names[-1] not in _COLUMNS:  # a remark of several words
            del row[len(self.names) :]
        cells: dict[str | None, str] = {}
        for name, cell in itertools.zip_longest(self.names, row):
            if not cell or (name not in _COLUMNS and self._is_passed_over(name)):
                continue
            if text := COMMENT.sub("", cell).strip():
                cells[name or None] = text
            if text != cell:
                break
        if None in cells or not cells.keys() >= set("mnk"):
            raise ValueError(f"{line!r} does not fit the columns {', '.join(self.names)}")
        sizes = " x ".join(cells[x] for x in _COLUMNS[:4] if x in cells)
        return " ".join([sizes, *(cells[x] for x in _COLUMNS[4:] if x in cells)])

    def _is_passed_over(self, name: str | None) -> bool:
        """pandas leaves its index without a name. A cell beyond the names is a row out of step."""
        return bool(name) or (name == "" and self.names[-1] != "")


def _require_clear(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1 if name in _COLUMNS else _MEANINGFUL.fullmatch(name):
            raise ValueError(
                f"cannot use the column {name!r}; each of {', '.join(_COLUMNS)} may come once, "
                "and no other column may say what the product is"
            )


def _cells(lines: Iterable[str], delimiter: str) -> list[str]:
    """Of the first row."""
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(error) from None
    return [cell.strip() for cell in cells]


def _unclosed_quote() -> Iterator[str]:
    yield from ()
    raise ValueError("a quotation mark is never closed")
