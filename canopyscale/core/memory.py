"""How a worker process keeps its memory."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
_BYTES = {_TRIM_THRESHOLD: 2**27, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25}


@cache
def reuse_freed_memory() -> None:
    """Keep some freed memory for the next block of pixels.

    Dask has its workers hand every array above 128 kB back to the system, which must then clear
    its pages again for the next one. That takes two fifths of the time of reading scenes.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in _BYTES.items():
            ctypes.CDLL(None).mallopt(option, size)
