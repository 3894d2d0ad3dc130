"""The context, and what the process runs on."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

from qfuse import _core
from qfuse._arguments import wrong_type
from qfuse._pickling import PICKLE_VERSION, Shared, check_version

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_TUNING_STATES = ("none", "in_use", "unreadable", "damaged", "stale", "foreign")
_EVENT_KINDS = ("hit", "miss", "evict", "pack", "repack", "run", "clear", "resize", "warm")


class CacheStats(NamedTuple):
    """Counts since the context was made, and the cache's present state."""

    hits: int
    misses: int
    evictions: int
    build_seconds: float
    entries: int
    bytes: int
    """Within a factor of 2, since oneDNN does not tell its sizes. Weights are not counted."""
    capacity: int
    byte_capacity: int
    packs: int
    """Times that an op's weights were first packed."""
    repacks: int
    """Times that they were packed again, in a further layout."""
    lost_events: int
    """Events that the trace file did not take."""
    scratch_bytes: int
    tuning: str
    """What became of the tuning file: none, in_use, unreadable, damaged, stale or foreign."""
    warmed: int = 0
    """Entries built from the warm-up file. They are no misses."""
    loads: int = 0
    """Times that packed weights were taken from a weight file. They are no packs."""


class EventTotal(NamedTuple):
    """All events of one kind, key and layer."""

    kind: str
    """hit, miss, evict, pack, repack, run or warm."""
    key: str
    layer: str
    implementation: str
    reference: bool
    repeated: bool
    """For packs: an op that is gone had packed the same weights."""
    events: int
    seconds: float


class CacheEntry(NamedTuple):
    """One kernel in the cache."""

    key: str
    implementation: str
    bytes: int
    hits: int
    build_seconds: float


class SystemInfo(NamedTuple):
    """What this process runs on."""

    cpu: str
    onednn_version: str
    onednn_runtime: str
    onednn_isa: str
    dot_products: bool
    """Whether the CPU has exact 8-bit dot products (VNNI or AMX)."""
    highway_target: str
    tbb_version: str


def encode_path(name: str, path: str | os.PathLike[str] | None) -> bytes:
    try:
        return os.fsencode("" if path is None else path)
    except TypeError:
        raise wrong_type(name, path, "a path") from None


class Context(_core.Context):
    """The threads, the cache of kernels and the scratch memory that ops share.

    Any number of threads may use one context at once. Ops that are given none use
    default_context(). A pickle holds the options, and a copy is the context itself.

    Args:
        threads: How many threads one call may use. 0 means all of the machine's.
        threading: With "calling_thread", no other thread is started or used. With "openmp", ops
            run on the OpenMP runtime that the process has loaded, as PyTorch's.
        cache_capacity: Most entries in the cache. 0 turns it off.
        cache_bytes: Most bytes in the cache.
        scratch_bytes: Most bytes of scratch memory to keep between calls.
        route: Which kernels convolution, matmul and pooling may use. All routes are exact.
        kernel: The one kernel, of kernels(), that every convolution and matmul must run on.
        reproducible: Gives the same bits on any kernel, thread count and instruction set.
        strict: Raises UnsupportedError rather than run one of oneDNN's reference kernels.
        allow_saturation: INEXACT. Without VNNI, lets pairs of products saturate at 16 bits.
        trace_file: A file to append a trace to. The default is QFUSE_TRACE.
        tuning_file: A file that `qfuse tune` wrote. The default is QFUSE_TUNING.
        trace_bytes: The size at which the trace file stops growing. 0 means QFUSE_TRACE_BYTES.
        keep_totals: Keeps counts and times per key in memory, for totals().
        warmup_file: A file that `qfuse profile --warmup` wrote. The default is QFUSE_WARMUP.
        weight_file: A file that save_weights() wrote. An op whose weights are in it, byte for
            byte, uses the file's packed copy.
    """

    def __init__(
        self,
        threads: int = 0,
        *,
        threading: Literal["own_arena", "calling_thread", "openmp"] = "own_arena",
        cache_capacity: int = 1024,
        cache_bytes: int = 256 << 20,
        scratch_bytes: int = 64 << 20,
        route: Literal["auto", "onednn", "onednn_matmul", "highway"] = "auto",
        kernel: str | None = None,
        reproducible: bool = False,
        strict: bool = False,
        allow_saturation: bool = False,
        trace_file: str | os.PathLike[str] | None = None,
        tuning_file: str | os.PathLike[str] | None = None,
        trace_bytes: int = 0,
        keep_totals: bool = False,
        warmup_file: str | os.PathLike[str] | None = None,
        weight_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._options: dict[str, object] = {
            "threads": threads,
            "threading": threading,
            "cache_capacity": cache_capacity,
            "cache_bytes": cache_bytes,
            "scratch_bytes": scratch_bytes,
            "route": route,
            "kernel": "" if kernel is None else kernel,
            "reproducible": reproducible,
            "strict": strict,
            "allow_saturation": allow_saturation,
            "trace_file": encode_path("trace_file", trace_file),
            "tuning_file": encode_path("tuning_file", tuning_file),
            "trace_bytes": trace_bytes,
            "keep_totals": keep_totals,
            "warmup_file": encode_path("warmup_file", warmup_file),
            "weight_file": encode_path("weight_file", weight_file),
        }
        super().__init__(self._options)

    __copy__ = Shared.__copy__
    __deepcopy__ = Shared.__deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self).copy()
        if (options := state.pop("_options", None)) is None:
            return default_context, ()
        stats = self.cache_stats()
        options = options | {"cache_capacity": stats.capacity, "cache_bytes": stats.byte_capacity}
        return restore_context, (PICKLE_VERSION, type(self), options), state

    @property
    def threads(self) -> int:
        """How many threads a call may use."""
        return self._threads()

    def hold_threads(
        self,
        work: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Calls `work` with the arguments, and keeps the context's threads at hand meanwhile.

        The ops that it calls on this thread then start no thread, and even short ones use several.
        """
        if not callable(work):
            raise wrong_type("work", work, "a function")
        return self._hold_threads(lambda: work(*args, **kwargs))

    def cache_stats(self) -> CacheStats:
        """The cache's counts and sizes."""
        *numbers, tuning, warmed, loads = self._cache_stats()
        return CacheStats._make([*numbers, _TUNING_STATES[tuning], warmed, loads])

    def cache_entries(self) -> list[CacheEntry]:
        """The kernels in the cache. The most recently used comes first."""
        return [CacheEntry._make(entry) for entry in self._cache_entries()]

    def tuning_report(self) -> str:
        """One sentence on the tuning file: that it is in use, or why not."""
        return self._tuning_report().decode(errors="replace")

    def warmup_report(self) -> str:
        """One sentence on the warm-up file: how many of its keys were built, or why none was."""
        return self._warmup_report().decode(errors="replace")

    def weight_file_report(self) -> str:
        """One sentence on the weight file: that it is in use, or why not."""
        return self._weight_file_report().decode(errors="replace")

    def totals(self) -> list[EventTotal]:
        """Needs `keep_totals`. The total with the most time comes first."""
        return [
            EventTotal(_EVENT_KINDS[kind], key, layer.decode(errors="replace"), *rest)
            for kind, key, layer, *rest in self._totals()
        ]

    def write_totals(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file, all at once, with the totals as `qfuse profile` reads them."""
        self._write_totals(encode_path("path", path))

    def save_weights(self, path: str | os.PathLike[str], model: str = "") -> None:
        """Replaces the file, all at once, with every op of this context that is alive.

        Ops are packed by their first call or plan, so do that first. WeightFile asks for the same
        `model`.
        """
        self._save_weights(encode_path("path", path), model)

    def clear_cache(self) -> None:
        """Drops every entry, and idle scratch memory. Running calls and plans are unaffected."""
        self._clear_cache()

    def resize_cache(self, capacity: int, bytes: int | None = None) -> None:
        """Sets the bound on entries, and optionally on bytes, and evicts what no longer fits."""
        self._resize_cache(capacity, bytes)


def restore_context(version: int, *saved: Any) -> Context:
    check_version(version)
    kind, options = saved
    context: Context = kind.__new__(kind)
    Context.__init__(context, **options)
    return context


def default_context() -> Context:
    """The context of ops that are given none."""
    context = Context.__new__(Context)
    _core.Context.__init__(context)
    return context


@contextlib.contextmanager
def layer_name(name: str) -> Iterator[None]:
    """Names the layer that this thread's calls belong to, in traces and totals."""
    outer = _core.swap_layer_name(name)
    try:
        yield
    finally:
        _core.swap_layer_name(outer)


def system_info() -> SystemInfo:
    """The CPU, and the versions and instruction sets of qfuse's dependencies."""
    return SystemInfo._make(_core.system_info())


def kernels() -> list[str]:
    """The names of the kernels of convolution and matmul. They never change."""
    return _core.kernels()


def set_onednn_cache_capacity(primitives: int) -> int:
    """Bounds the cache of qfuse's own copy of oneDNN, and returns the previous capacity."""
    return _core.set_onednn_cache_capacity(primitives)
