"""States of open files, folders and terminals."""

import errno
import fcntl
import itertools
import os
import resource
import select
import shutil
import signal
import tempfile
import time
from pathlib import Path

from checks import error_of, expect, expect_at_least
from children import wait_until
from kernel import MIB, PAGE, call

FALLOC_FL_KEEP_SIZE = 1
IN_CREATE = 0x100
INOTIFY_HEADER = 16
CONTENT = b"written before"


def create(path, flags=os.O_CREAT):
    fd = os.open(path, os.O_RDWR | flags, 0o600)
    os.write(fd, CONTENT)
    return fd


def expect_content(fd):
    expect("the content", os.pread(fd, PAGE, 0), CONTENT)


def unread_bytes(fd):
    readable, _, _ = select.select([fd], [], [], 1)
    return os.read(fd, PAGE) if readable else b""


def long_deleted_name():
    """The name leaves no room for a suffix, with which a restore might make the file again."""
    name = "n" * 250
    fd = create(name)
    os.unlink(name)
    yield
    expect_content(fd)
    expect("links", os.fstat(fd).st_nlink, 0)
    expect("names in the folder", os.listdir(), [])


def long_path():
    """The path is legal, but not with a host's folder in front of it."""
    length = 4050
    folder = os.getcwd()
    while length - len(folder) > 250:
        folder += "/" + "d" * 200
    os.makedirs(folder)
    path = f"{folder}/".ljust(length, "f")
    fd = create(path)
    yield
    expect_content(fd)
    expect("the path leads to the open file", os.path.samestat(os.stat(path), os.fstat(fd)), True)


def descriptor_limit():
    limit = 256
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    fd = create("file")
    while error_of(os.dup, fd) is None:
        pass
    yield
    expect("the limit", resource.getrlimit(resource.RLIMIT_NOFILE), (limit, limit))
    expect("closed descriptors", [number for number in range(limit) if error_of(os.fstat, number)], [])
    expect("one more gives", error_of(os.dup, fd), "EMFILE")


def folder_mtime():
    """A deleted file is open in the folder, and a restore must not be seen to make it again."""
    fd = create("deleted")
    os.unlink("deleted")
    before = os.stat(".").st_mtime_ns
    yield
    expect("the folder's mtime", os.stat(".").st_mtime_ns, before)
    expect_content(fd)


def unnamed_file():
    """A file from O_TMPFILE gets its name only once it is complete. Programs do without where a file system has none."""
    try:
        fd = create(".", os.O_TMPFILE)
    except OSError as error:
        yield
        expect("the error", error.errno, errno.EOPNOTSUPP)
        return
    yield
    descriptors = os.open("/proc/self/fd", os.O_DIRECTORY)
    os.link(str(fd), "named", src_dir_fd=descriptors, follow_symlinks=True)
    expect("the content", Path("named").read_bytes(), CONTENT)


def reserved_space():
    size = 8 * MIB
    modes = {"within-the-size": 0, "beyond-the-size": FALLOC_FL_KEEP_SIZE}
    for name, mode in modes.items():
        fd = create(name)
        call("fallocate", fd, mode, 0, size)
        os.close(fd)
    sizes = [os.path.getsize(name) for name in modes]
    yield
    expect("sizes", [os.path.getsize(name) for name in modes], sizes)
    for name in modes:
        expect_at_least(f"bytes reserved for {name}", os.stat(name).st_blocks * 512, size)


def breaking_lease():
    """The lease's holder has been told to give it up, and has not yet done so."""
    signals = []
    signal.signal(signal.SIGIO, lambda number, frame: signals.append(number))
    Path("leased").touch()
    fd = os.open("leased", os.O_RDONLY)
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    expect("a writer gets", error_of(os.open, "leased", os.O_WRONLY | os.O_NONBLOCK), "EAGAIN")
    wait_until(lambda: signals)
    yield
    time.sleep(0.1)  # For a second signal to reach its handler.
    expect("signals", len(signals), 1)
    expect("the lease is to become", fcntl.fcntl(fd, fcntl.F_GETLEASE), fcntl.F_UNLCK)


def unread_inotify_event():
    fd = call("inotify_init")
    call("inotify_add_watch", fd, b".", IN_CREATE)
    Path("created").touch()
    yield
    expect("the event's name", unread_bytes(fd)[INOTIFY_HEADER:].rstrip(b"\0"), b"created")


def unread_terminal_output():
    """The terminal has already turned each LF into CR LF, and must not do so again."""
    master, slave = os.openpty()
    os.write(slave, b"one\ntwo\n")
    select.select([master], [], [])
    yield
    expect("the output", unread_bytes(master), b"one\r\ntwo\r\n")


def shm_listing():
    folder = tempfile.mkdtemp(dir="/dev/shm")
    # More than the C library reads at once, and made out of order so that no sorting gives their order back.
    names = [str(number * 7919 % 3000) for number in range(3000)]
    for name in names:
        Path(folder, name).touch()
    listing = os.scandir(folder)
    seen = [entry.name for entry in itertools.islice(listing, 100)]
    yield
    seen += [entry.name for entry in listing]
    expect("names skipped", len(set(names) - set(seen)), 0)
    expect("names repeated", len(seen) - len(set(seen)), 0)
    shutil.rmtree(folder)


STATES = [
    long_deleted_name,
    long_path,
    descriptor_limit,
    folder_mtime,
    unnamed_file,
    reserved_space,
    breaking_lease,
    unread_inotify_event,
    unread_terminal_output,
    shm_listing,
]
