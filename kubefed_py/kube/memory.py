"""Settings of the allocator and the garbage collector for a long-running process."""

import ctypes
import gc
import platform

_M_MMAP_THRESHOLD = -3
_GLIBC_DEFAULT = 128 * 1024


def keep_buffers_off_the_heap() -> None:
    """Make glibc map large blocks apart, so that their unused pages take no memory.

    Each TLS connection has a buffer of 256 KiB, of which it mostly touches one page. By default,
    glibc takes such blocks from the heap once the first has been freed.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _GLIBC_DEFAULT)


def collect_garbage_in_larger_steps() -> None:
    """Collect young objects less often, as most belong to requests that are under way.

    Full collections stay about as frequent, as only they free a member's ended session.
    """
    gc.freeze()
    gc.set_threshold(20_000, 2, 2)
