"""Shapes as rows of a table, such as a spreadsheet saves."""

import csv
import itertools
from typing import NamedTuple, Self

_DELIMITERS = "\t;,"
_COLUMNS = ("batch", "m", "n", "k", "dtype", "layout")


class Header(NamedTuple):
    """Names the columns of the lines below it, which may have m, n and k in any order."""

    names: list[str]
    delimiter: str

    @classmethod
    def of(cls, line: str) -> Self | None:
        delimiter = next((x for x in _DELIMITERS if x in line), " ")
        names = _cells(line.lower(), delimiter)
        if not set(names) >= set("mnk"):
            return None
        for name in filter(None, names):
            if name not in _COLUMNS or names.count(name) > 1:
                allowed = ", ".join(_COLUMNS)
                raise ValueError(f"cannot use the column {name!r}; each of {allowed} may come once")
        return cls(names, delimiter)

    def spelled(self, line: str) -> str:
        """The row as a typed shape."""
        pairs = itertools.zip_longest(self.names, _cells(line, self.delimiter), fillvalue="")
        cells = {name: cell for name, cell in pairs if cell}
        if "" in cells or not cells.keys() >= set("mnk"):
            raise ValueError(f"{line!r} does not fit the columns {', '.join(self.names)}")
        sizes = " x ".join(cells[x] for x in _COLUMNS[:4] if x in cells)
        return " ".join([sizes, *(cells[x] for x in _COLUMNS[4:] if x in cells)])


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(error) from None
    return [cell.strip() for cell in cells]
