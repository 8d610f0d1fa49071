"""Builds one function as LLVM IR text, in SSA form, so that no optimiser pass has to run."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from .values import BIT, I64, Index, Type, Value

# Every kernel is a pool task: void (frame, params, scratch, round, index).
_PARAMETERS = ("frame", "params", "scratch", "round", "index")


class Variable:
    """A value that loops and branches may replace."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


class Builder:
    def __init__(self, *, for_windows: bool = False) -> None:
        self._convention = "win64cc " if for_windows else ""
        self._attributes = 'nounwind "min-legal-vector-width"="512"'
        if for_windows:  # whose stacks grow only by touching one page after another
            self._attributes += ' noredzone "probe-stack"="inline-asm"'
        self._lines: list[str] = []
        self._allocations: list[str] = []
        self._declarations: set[str] = set()
        self._renamed: dict[str, str] = {}
        self._variables: list[Variable] = []
        self._numbers = itertools.count()
        self._block = "entry"
        self.frame, self.params, self.scratch, self.round, self.index = (
            Value(self.emit, I64, f"%{name}") for name in _PARAMETERS
        )

    def finish(self, name: str) -> str:
        def resolve(match: re.Match[str]) -> str:
            name = match[0]
            while name in self._renamed:
                name = self._renamed[name]
            return name

        body = "\n".join(line for line in (*self._allocations, *self._lines) if line)
        parameters = ", ".join(f"i64 %{x}" for x in _PARAMETERS)
        return "\n".join(
            [
                f"define {self._convention}void @{name}({parameters}) {self._attributes} {{",
                "entry:",
                re.sub(r"%phi\d+", resolve, body),
                "ret void\n}\n!0 = !{i32 1}",
                *sorted(self._declarations),
            ]
        )

    # Values

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self.emit, type, name)

    def constant(self, type: Type, number: float | Sequence[float]) -> Value:
        return Value(self.emit, type, type.literal(number))

    def integer(self, index: Index) -> Value:
        return self.constant(I64, index) if isinstance(index, int) else index

    def variable(self, value: Index) -> Variable:
        """Lives until the end of the enclosing loop or branch."""
        self._variables.append(Variable(self.integer(value)))
        return self._variables[-1]

    def forget(self, variables: Sequence[Variable]) -> None:
        """Ends the lives of variables early, so that later loops need not carry them."""
        self._variables = [x for x in self._variables if x not in variables]

    def intrinsic(self, name: str, result: Type, *arguments: Value | str) -> Value:
        return self.emit(result, self._call(name, str(result), arguments))

    def _call(self, name: str, result: str, arguments: Sequence[Value | str]) -> str:
        types = ", ".join(str(x.type) if isinstance(x, Value) else x.split()[0] for x in arguments)
        self._declarations.add(f"declare {result} @llvm.{name}({types})")
        return f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"

    # Memory. Nothing is assumed to be aligned unless it says so.

    def _pointer(self, address: Index) -> str:
        return f"ptr {self.emit(I64, f'inttoptr {self.integer(address)} to ptr').name}"

    def load(self, type: Type, address: Index, mask: Value | None = None) -> Value:
        """Lanes that the mask leaves out are zero, and their memory is not touched."""
        pointer = self._pointer(address)
        if mask is None:
            return self.emit(type, f"load {type}, {pointer}, align 1")
        name = f"masked.load.{type.suffix}.p0"
        return self.intrinsic(name, type, pointer, "i32 1", mask, self.constant(type, 0))

    def store(self, value: Value, address: Index, mask: Value | None = None) -> None:
        pointer = self._pointer(address)
        if mask is None:
            self._lines.append(f"store {value}, {pointer}, align 1")
        else:
            name = f"masked.store.{value.type.suffix}.p0"
            self._lines.append(self._call(name, "void", (value, pointer, "i32 1", mask)))

    def stream(self, value: Value, address: Index) -> None:
        """Stores past the caches, to an aligned address. `fence` must follow."""
        pointer = self._pointer(address)
        self._lines.append(f"store {value}, {pointer}, align {value.type.size}, !nontemporal !0")

    def fence(self) -> None:
        self._lines.append("fence seq_cst")

    def prefetch(self, address: Index, level: int = 1) -> None:
        arguments = (self._pointer(address), "i32 0", f"i32 {4 - level}", "i32 1")
        self._lines.append(self._call("prefetch.p0", "void", arguments))

    def stack(self, size: int) -> Value:
        name = f"%stack{next(self._numbers)}"
        self._allocations.append(f"{name} = alloca [{size} x i8], align 64")
        return self.emit(I64, f"ptrtoint ptr {name} to i64")

    # Control

    def call(
        self,
        kernel: Index,
        frame: Index,
        params: Index,
        scratch: Index,
        round: Index = 0,
        index: Index = 0,
    ) -> None:
        arguments = ", ".join(str(self.integer(x)) for x in (frame, params, scratch, round, index))
        address = self._pointer(kernel).split()[1]
        self._lines.append(f"call {self._convention}void {address}({arguments})")

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    @contextlib.contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        before = [(variable, variable.value) for variable in self._variables]
        skipped_from, body, after = self._block, self._label(), self._label()
        test = condition if isinstance(condition, Value) else self.constant(BIT, 0)
        self._lines.append(f"br {test}, label %{body}, label %{after}")
        self._begin(body)
        yield
        del self._variables[len(before) :]
        ran_until = self._block
        self._lines.append(f"br label %{after}")
        self._begin(after)
        for variable, old in before:
            if variable.value is not old:
                incoming = f"[{old.name}, %{skipped_from}], [{variable.value.name}, %{ran_until}]"
                variable.value = self.emit(old.type, f"phi {old.type} {incoming}")

    def range(
        self,
        start: Index,
        stop: Index,
        step: Index = 1,
        *,
        is_unrolled: bool = False,
        until: Callable[[], Value] | None = None,
    ) -> Iterator[Index]:
        """A loop in the generated code: the body of the `for` is emitted once, unless unrolled.

        `until` emits a condition, after the body, that ends the loop early.
        """
        if is_unrolled:
            assert isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
            yield from range(start, stop, step)
            return
        if (start + step >= stop) is True or (start >= stop) is True:
            yield from [start] if start < stop else []
            return
        with self.when(start < stop):
            counter = self.variable(start)

            def goes_on() -> Value:
                return (counter.value < stop) & (until() ^ 1) if until else counter.value < stop

            for _ in self.repeat(goes_on):
                yield counter.value
                counter.value += step

    def repeat(self, goes_on: Callable[[], Value]) -> Iterator[None]:
        """A loop that runs once, and then again for as long as the condition holds."""
        carried = [(variable, variable.value) for variable in self._variables]
        entered_from, body, after = self._block, self._label(), self._label()
        self._lines.append(f"br label %{body}")
        self._begin(body)
        first_line = len(self._lines)
        phis = [Value(self.emit, x.type, f"%phi{next(self._numbers)}") for _, x in carried]
        for (variable, _), phi in zip(carried, phis, strict=True):
            variable.value = phi
            self._lines.append("")

        yield

        self._lines.append(f"br {goes_on()}, label %{body}, label %{after}")
        for line, ((variable, old), phi) in enumerate(zip(carried, phis, strict=True), first_line):
            if variable.value is phi:
                variable.value, self._renamed[phi.name] = old, old.name
            else:
                incoming = f"[{old.name}, %{entered_from}], [{variable.value.name}, %{self._block}]"
                self._lines[line] = f"{phi.name} = phi {phi.type} {incoming}"
        del self._variables[len(carried) :]
        self._begin(after)
