from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import (
    Any,
    Final,
    Literal,
    Self,
    SupportsComplex,
    SupportsFloat,
    TypeAlias,
    TypeVar,
    final,
)

_Scalar: TypeAlias = complex | SupportsFloat | SupportsComplex
_Result = TypeVar("_Result")
_Description: TypeAlias = tuple[Any, ...]
_Recorder: TypeAlias = Callable[[str, Any, Any, float, str | None], None]
_Planner: TypeAlias = Callable[[_Description, int], Program]
_Recall: TypeAlias = Callable[[_Description, int, bytes | None, tuple[int, int]], Program | int]

MAX_THREADS: Final[int]
settings: ContextVar[Any]

def matmul(
    a: Any,
    b: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    axes: list[Any] | None = None,
    order: Literal["K", "A", "C", "F"] | None = "K",
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "same_kind",
) -> Any: ...
def gemm(
    a: Any,
    b: Any,
    /,
    *,
    c: Any = None,
    alpha: _Scalar = 1,
    beta: _Scalar = 1,
    bias: Any = None,
    activation: Literal["relu", "gelu"] | None = None,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def gram(
    a: Any,
    /,
    *,
    weights: Any = None,
    c: Any = None,
    alpha: _Scalar = 1,
    beta: _Scalar = 1,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def geam(
    a: Any,
    b: Any = None,
    /,
    *,
    alpha: _Scalar = 1,
    beta: _Scalar = 1,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def add(a: Any, b: Any, /, out: Any = None) -> Any: ...
def subtract(a: Any, b: Any, /, out: Any = None) -> Any: ...
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Literal["C", "F", "A", "K"] | None = "K",
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "safe",
    optimize: Any = True,
) -> Any: ...
def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Any: ...

class Wrapper:
    _array: Any
    _flags: int
    def __new__(cls, array: Any, flags: int, scales: int = 0, /) -> Self: ...

@final
class Cache:
    def __new__(cls, limit: int, /) -> Self: ...
    def clear(self) -> None: ...
    def info(self) -> tuple[int, int, int, int]: ...

@final
class Program:
    def __new__(
        cls,
        *,
        fallback: Callable[..., Any] | None = None,
        on_gpu: object = ...,
        **linked_image: Any,
    ) -> Self: ...

class Settings:
    def __new__(
        cls,
        cache: Cache,
        planner: _Planner | None,
        threads: int,
        kernel: int,
        is_normwise: bool,
        tf32: bool,
        /,
    ) -> Self: ...
    def assign(
        self,
        cache: Cache,
        planner: _Planner | None,
        threads: int,
        kernel: int,
        is_normwise: bool,
        tf32: bool,
        /,
    ) -> None: ...

class Plan:
    def __new__(
        cls, arguments: tuple[Any, ...], settings: Settings, is_for_gpu: bool = False, /
    ) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def run_into(
    spec: tuple[Any, ...],
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...],
    is_from_numpy: bool = False,
    /,
) -> Any: ...
def bind(function: int, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]: ...
def run(arguments: tuple[Any, ...], plan: Plan | None, /) -> Any: ...
def describe(arguments: tuple[Any, ...], /) -> _Description: ...
def serve_devices(libraries: dict[type, Any], /) -> None: ...
def run_on_device(
    call: tuple[Any, ...], plan: Plan | None, library: Any, launches: bool, /
) -> Any: ...
def current_settings() -> Any: ...
def serve_tensors(
    dlpack_table: object,
    tensor: type,
    parameter: type,
    storage: type,
    is_copy_on_write: Callable[[Any], bool],
    new_tensor: Callable[[tuple[int, ...], tuple[int, ...] | None, Any], tuple[Any, int]],
    from_array: Callable[[Any], Any],
    is_recording: Callable[[], bool | None],
    /,
) -> None: ...
def array_in_storage(
    storage: object, address: int, dtype: Any, shape: Any, strides_in_elements: Any, /
) -> Any: ...
def set_callbacks(
    default_settings: Settings,
    planner: _Recall,
    for_functions: tuple[Callable[..., Any], Callable[..., Any]],
    for_contractions: tuple[Callable[..., Any], Callable[..., Any]],
    /,
) -> None: ...
def contract(
    spec: Any, operands: tuple[Any, ...], out: Any, settings: Settings | None, /
) -> Any: ...
def contract_as_planned(function: str, settings: Settings, /, *args: Any, **kwargs: Any) -> Any: ...
def bind_contraction(
    function: str, /, *args: Any, **kwargs: Any
) -> tuple[Any, tuple[Any, ...], Any]: ...
def describe_contraction(spec: Any, operands: tuple[Any, ...], out: Any, /) -> _Description: ...
def require_address_space(megabytes: int, /) -> None: ...
def map_code(machine_code: bytes, /) -> int: ...
def get_thread_limit() -> int: ...
def set_thread_limit(limit: int, /) -> None: ...
def set_notation_parser(parser: Callable[[bytes], bytes | None], /) -> None: ...
def set_policy(
    planner: _Recall,
    contractor: Callable[[str, tuple[Any, ...], Any, int], int | None],
    finisher: Callable[..., None],
    judges: tuple[Callable[..., int], ...],
    extremes: tuple[object, object],
    bounds: tuple[int, ...],
    /,
) -> None: ...
def find_hook(name: str, target: object, error_name: str | None, /) -> bool: ...
def add_stack_hook(gufunc: object, results: int, spec: tuple[str, str], /) -> bool: ...
def add_tall_hook(function: object, stand_in: Callable[..., Any], min_size: int, /) -> bool: ...
def recorded(
    stand_in: Callable[..., Any], matrix: Any, args: tuple[Any, ...], kwargs: dict[str, Any], /
) -> Any: ...
def is_accelerating() -> bool: ...
def take_over_numpy() -> None: ...
def give_back_numpy() -> None: ...
def has_small_stack() -> bool: ...
def call_on_own_thread(function: Callable[[], _Result], /) -> _Result: ...
def forget_errands() -> None: ...
def attempt_on_own_thread(function: Callable[[], _Result], /) -> _Result | Exception: ...
def attempt(
    kind: type[Exception], function: Callable[..., _Result], /, *args: Any
) -> _Result | None: ...
def contract_watched(
    spec: Any, operands: tuple[Any, ...], out: Any, calls_to_wait: int, /
) -> int | None: ...
def set_team_surveyor(surveyor: Callable[[], Sequence[tuple[int, ...]] | None], /) -> None: ...
def threads_of_team(team: tuple[int, ...], /) -> list[int]: ...
def guard_forks() -> None: ...
def count_borrowed_jobs() -> int: ...
def set_worker_placer(placer: Callable[[], list[int]], /) -> None: ...
def suspend_hooks(is_suspended: bool, /) -> None: ...
def seconds_since_load() -> float: ...
def planning_seconds() -> float: ...
def swap_recorder(recorder: _Recorder | None, /) -> _Recorder | None: ...
