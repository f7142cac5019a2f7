"""States that a process or a thread asks the kernel to keep for it."""

import ctypes
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks import error_of, expect
from kernel import SYSCALLS, call

ADDR_NO_RANDOMIZE = 0x40000
QUERY_PERSONALITY = 0xFFFFFFFF
PR_SET_TIMERSLACK = 29
PR_GET_TIMERSLACK = 30
PR_SET_NO_NEW_PRIVS = 38
IOPRIO_WHO_PROCESS = 1
LOWEST_BEST_EFFORT = 2 << 13 | 7
LANDLOCK_ACCESS_FS_MAKE_DIR = 1 << 7
ARCH_GET_XCOMP_PERM = 0x1022
ARCH_REQ_XCOMP_PERM = 0x1023
XFEATURE_XTILEDATA = 18


def affinity():
    """Each thread pins itself to one CPU, as under OpenMP. It proves nothing unless the job may use two."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    workers = {cpu: ThreadPoolExecutor(max_workers=1) for cpu in cpus}
    for cpu, worker in workers.items():
        worker.submit(os.sched_setaffinity, 0, {cpu}).result()
    yield
    for cpu, worker in workers.items():
        expect("a pinned thread's CPUs", worker.submit(os.sched_getaffinity, 0).result(), {cpu})


def personality():
    call("personality", ADDR_NO_RANDOMIZE)
    yield
    expect("the personality", call("personality", QUERY_PERSONALITY), ADDR_NO_RANDOMIZE)


def timer_slack():
    nanoseconds = 123456
    call("prctl", PR_SET_TIMERSLACK, nanoseconds, 0, 0, 0)
    yield
    expect("the slack", call("prctl", PR_GET_TIMERSLACK, 0, 0, 0, 0), nanoseconds)


def io_priority():
    call("ioprio_set", IOPRIO_WHO_PROCESS, 0, LOWEST_BEST_EFFORT)
    yield
    expect("the priority", call("ioprio_get", IOPRIO_WHO_PROCESS, 0), LOWEST_BEST_EFFORT)


def forbid_new_folders():
    handled = struct.pack("Q", LANDLOCK_ACCESS_FS_MAKE_DIR)
    rules = call("landlock_create_ruleset", handled, len(handled), 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("landlock_restrict_self", rules, 0)
    os.close(rules)


def landlock():
    """Programs do without Landlock where the kernel has none, so it may be absent. Rules that it took must stay."""
    refusal = error_of(forbid_new_folders)
    yield
    if refusal in ("ENOSYS", "ENOTSUP"):
        return
    expect("setting the rules gave", refusal, None)
    expect("making a folder gives", error_of(Path("forbidden").mkdir), "EACCES")


def amx_permission():
    """Libraries do without AMX if it is refused. Once it is granted, losing it means SIGILL."""
    granted = "arch_prctl" in SYSCALLS and not error_of(call, "arch_prctl", ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
    yield
    if not granted:
        return
    permitted = ctypes.c_uint64()
    call("arch_prctl", ARCH_GET_XCOMP_PERM, ctypes.byref(permitted))
    expect("the tiles are permitted", bool(permitted.value >> XFEATURE_XTILEDATA & 1), True)


STATES = [affinity, personality, timer_slack, io_priority, landlock, amx_permission]
