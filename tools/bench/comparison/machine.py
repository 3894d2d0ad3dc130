"""The CPU that a run is on, and what else is using it."""

import os
import platform
import re
import sys
import time
from pathlib import Path


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text() if info.exists() else "", re.M)
    return found[1] if found else platform.machine()


def without_avx512(bench: Path) -> dict[str, str]:
    """The environment in which a process sees only AVX2."""
    return {
        "LD_PRELOAD": str(bench.resolve().with_name("libhide_avx512.so")),
        # The C library chooses its memcpy before anything is preloaded.
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW",
    }


def usable_cores() -> list[int]:
    """One CPU of each physical core first, so that two threads do not share a core."""
    if sys.platform != "linux":
        return list(range(os.cpu_count() or 1))

    def is_second_thread(cpu: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.exists() and re.split(r"\D", siblings.read_text())[0] != str(cpu)

    return sorted(sorted(os.sched_getaffinity(0)), key=is_second_thread)


class ForeignLoad:
    """How many cores other programs kept busy. Our own children count once they have ended."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._seconds = self._foreign_seconds()

    def cores(self) -> float:
        return max(0, self._foreign_seconds() - self._seconds) / (time.monotonic() - self._start)

    @staticmethod
    def _foreign_seconds() -> float:
        stat = Path("/proc/stat")
        ticks = sum(map(int, stat.read_text().split()[1:4])) if stat.exists() else 0
        return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
