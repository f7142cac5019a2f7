"""States of a process's memory."""

import ctypes
import mmap
import os
import threading
import time
import zlib

from checks import expect
from children import Gate, exit_code, fork
from kernel import MIB, PAGE, call

MADV_WIPEONFORK = 18
MADV_KEEPONFORK = 19
PROT_NONE = 0
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS


def random_memory(mebibytes):
    """Memory in which no two pages are alike, so that a checkpoint cannot make it smaller."""
    memory = mmap.mmap(-1, mebibytes * MIB, PRIVATE)
    for _ in range(mebibytes):
        memory.write(os.urandom(MIB))
    return memory


def shared_by_forks():
    """Four children share 280 MiB that their parent has dropped. With a copy each, they exceed a limit of 1 GiB."""
    memory = random_memory(280)
    checksum = zlib.crc32(memory)
    gate = Gate()

    def verify():
        gate.wait()
        return int(zlib.crc32(memory) != checksum)

    children = [fork(verify) for _ in range(4)]
    memory.close()
    yield
    for _ in children:
        gate.open()
    expect("the children's exit codes", [exit_code(child) for child in children], [0] * 4)


def large_reservation():
    """Runtimes reserve more addresses than there is memory, and open them bit by bit."""
    content = b"in use"
    size = 2 * os.sysconf("SC_PHYS_PAGES") * PAGE
    start = call("mmap", None, size, PROT_NONE, PRIVATE, -1, 0)
    call("mprotect", start, PAGE, mmap.PROT_READ | mmap.PROT_WRITE)
    ctypes.memmove(start, content, len(content))
    yield
    expect("the first page", ctypes.string_at(start), content)
    last_page = start + size - PAGE
    call("mprotect", last_page, PAGE, mmap.PROT_READ)
    expect("the last page is zeros", ctypes.string_at(last_page, PAGE) == bytes(PAGE), True)


def fork_sees_data(memory):
    def sample():
        return int(any(memory[offset : offset + 16] != bytes(16) for offset in range(0, len(memory), MIB)))

    memory.madvise(MADV_WIPEONFORK)
    code = exit_code(fork(sample))
    memory.madvise(MADV_KEEPONFORK)
    return code != 0


def wipe_on_fork():
    """Asks for the wipe and forks right after each restore, while a lazy one has yet to bring the pages."""
    memory = random_memory(128)
    checksum = zlib.crc32(memory)
    finished = threading.Event()
    leaks = []

    def fork_after_each_pause():
        # A restore shows in the wall clock alone.
        last = time.time()
        while not finished.is_set():
            time.sleep(0.005)
            now = time.time()
            if now - last > 0.05:
                leaks.append(fork_sees_data(memory))
            last = now

    watcher = threading.Thread(target=fork_after_each_pause)
    watcher.start()
    yield
    finished.set()
    watcher.join()
    leaks.append(fork_sees_data(memory))
    expect("children that did not see zeros", sum(leaks), 0)
    expect("the parent's checksum", zlib.crc32(memory), checksum)


STATES = [shared_by_forks, large_reservation, wipe_on_fork]
