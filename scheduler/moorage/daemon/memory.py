"""How a process that runs for months should manage its memory."""

import ctypes
import gc
import platform
from functools import cache
from time import thread_time

import anyio

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
TLS_BUFFER_BYTES = 256 * 1024
ARRAY_BYTES_A_NODE = 32
TRIM_SECONDS = 2
TRIM_SHARE = 0.002  # Of the time. A large heap takes longer to trim, and so is trimmed less often.


def tune(nodes: int | None = None) -> None:
    """Call it at the start, and again once the cluster is known."""
    # The state is large, long-lived and all but free of cycles: the default would keep scanning it.
    gc.freeze()
    if nodes is None:
        gc.set_threshold(50_000, 20, 100)
    else:  # From now on only growth sets off a collection, and a plugin's dead cycles are growth.
        gc.set_threshold(50_000, 2, 2)
    if libc := _glibc():
        # Each connection has a buffer that is mostly never touched. Left to itself, malloc moves these into
        # the heap, where their coming and going makes ever more of it resident. But an attempt's arrays
        # must stay in the heap: mapping each anew nearly triples its time.
        largest_in_heap = max(TLS_BUFFER_BYTES, ARRAY_BYTES_A_NODE * (nodes or 0))
        libc.mallopt(_M_MMAP_THRESHOLD, largest_in_heap)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 * largest_in_heap)


async def keep_trimmed() -> None:
    """Gives the heap's free pages back. New connections would put their buffers there, and keep them resident."""
    seconds = 0.0
    while libc := _glibc():
        await anyio.sleep(max(TRIM_SECONDS, seconds / TRIM_SHARE))
        began = thread_time()
        libc.malloc_trim(0)
        seconds = thread_time() - began


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
