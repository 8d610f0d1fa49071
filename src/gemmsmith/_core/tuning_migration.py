"""Reads the results in version 1 of the tuning file, whose keys were sentences."""

import re

from .tuning_key import Key, OperandKey

_START = r"(?P<family>\w+)(?: (?P<options>normwise))?: (?P<dtype>\S+) "
_MATRICES = (
    r"(?P<kind>product|symmetric product|sum) (?P<sizes>\d{1,19}(?:x\d{1,19})*) "
    r"of (?P<inputs>.+) into (?P<out>.+)"
)
_CONTRACTION = (
    r"(?P<subscripts>\S*->\S*) (?P<sizes>(?:[^ =]+=\d{1,19} )*) ?"
    r"of (?P<inputs>.+) into (?P<out>.+), lastly (?P<last_step>\S+)"
)


def variant(text: str) -> str:
    return ", ".join("transposed" if x == "turned" else x for x in text.split(", "))


def key(text: str) -> Key:
    if found := re.fullmatch(_START + _MATRICES, text):
        parsed = Key(found["kind"], sizes=tuple(map(int, found["sizes"].split("x"))))
    elif found := re.fullmatch(_START + _CONTRACTION, text):
        sizes = [x.split("=") for x in found["sizes"].split(" ") if x]
        parsed = Key(
            "contraction",
            sizes=tuple(int(size) for _, size in sizes),
            labels="".join(label for label, _ in sizes),
            subscripts=found["subscripts"],
            last_step=found["last_step"],
        )
    else:
        return Key("unknown", text=text)
    return parsed._replace(
        family=found["family"],
        options=("normwise",) if found["options"] else (),
        dtype=found["dtype"],
        inputs=tuple(map(_operand, found["inputs"].split(", "))),
        out=OperandKey() if found["out"] == "any layout" else _operand(found["out"]),
    )


def _operand(text: str) -> OperandKey:
    dtype, _, rest = text.partition(" ")
    layout, _, traits = rest.partition(" ")
    return OperandKey(dtype, layout, tuple(traits.replace("in groups", "grouped").split()))
