"""Keeping large tensors' memory between steps."""

import ctypes
import platform

# Parameters of `mallopt`, from malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3

_LARGEST_KEPT_BLOCK = 256 * 2**20  # bytes
_MOST_KEPT = 512 * 2**20  # bytes


def keep_freed_memory() -> None:
    """Tune the allocator, for the whole process.

    glibc hands each large block back to the kernel, and every step then pays to fault it in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
