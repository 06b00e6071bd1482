"""How a process that runs for months should manage its memory."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
TLS_BUFFER_BYTES = 256 * 1024
ARRAY_BYTES_A_NODE = 32


def tune(nodes: int | None = None) -> None:
    """Call it at the start, and again once the cluster is known."""
    # The state is large, long-lived and all but free of cycles: the default would keep scanning it.
    gc.freeze()
    if nodes is None:
        gc.set_threshold(50_000, 20, 100)
    else:  # From now on only growth sets off a collection, and a plugin's dead cycles are growth.
        gc.set_threshold(50_000, 2, 2)
    if platform.libc_ver()[0] == "glibc":
        # Each connection has a buffer that is mostly never touched. Left to itself, malloc moves these into
        # the heap, where their coming and going makes ever more of it resident. But an attempt's arrays
        # must stay in the heap: mapping each anew nearly triples its time.
        largest_in_heap = max(TLS_BUFFER_BYTES, ARRAY_BYTES_A_NODE * (nodes or 0))
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, largest_in_heap)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 * largest_in_heap)
