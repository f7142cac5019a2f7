"""The kernel's interfaces that Python's library lacks."""

import ctypes
import os
import platform
from pathlib import Path

PAGE = os.sysconf("SC_PAGE_SIZE")
MIB = 1 << 20

# The calls for which the C library has no function.
SYSCALLS = {
    "x86_64": {"arch_prctl": 158, "ioprio_set": 251, "ioprio_get": 252},
    "aarch64": {"ioprio_set": 30, "ioprio_get": 31},
}[platform.machine()]
SYSCALLS.update(landlock_create_ruleset=444, landlock_restrict_self=446)

# Fields of /proc/PID/stat, by their numbers in proc(5).
STAT_FIELDS = {"state": 3, "parent": 4, "group": 5, "session": 6, "start_time": 22}

libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_long
libc.mmap.restype = ctypes.c_long


def call(name, *arguments):
    """Calls a function of the C library, or one of SYSCALLS. Raises OSError if it fails."""
    # ctypes would pass 32 bits, too few for an address or a size.
    arguments = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if name in SYSCALLS:
        result = libc.syscall(ctypes.c_long(SYSCALLS[name]), *arguments)
    else:
        result = getattr(libc, name)(*arguments)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def process_field(pid, name):
    # The second field is the command's name, which may hold spaces.
    from_third = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return from_third[STAT_FIELDS[name] - 3]
