#!/usr/bin/env python3
"""Makes every kind of file and descriptor, then describes each. Arguments pick parts by name."""

import ctypes
import hashlib
import itertools
import mmap
import os
import select
import shutil
import socket
import stat
import struct
import sys
import tempfile
import time
from pathlib import Path

STEPS, PAGE, GIB = 50, 4096, 1 << 30
IN_CREATE = 0x100
libc = ctypes.CDLL(None)


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def describe(path, times=False):
    path = os.fsencode(path)
    info = os.lstat(path)
    facts = [stat.filemode(info.st_mode), info.st_uid, info.st_gid, info.st_nlink]
    facts += [(name, os.getxattr(path, name)) for name in sorted(os.listxattr(path, follow_symlinks=False))]
    if stat.S_ISLNK(info.st_mode):
        facts.append(os.readlink(path))
    if stat.S_ISREG(info.st_mode):
        facts += [info.st_size, digest(Path(os.fsdecode(path)).read_bytes())]
    print(path, *facts, info.st_mtime_ns if times else "")
    if stat.S_ISDIR(info.st_mode):
        for name in sorted(os.listdir(path)):
            describe(path + b"/" + name, times)


def write_at_each_step(*descriptors):
    for step in range(STEPS):
        for fd in descriptors:
            os.write(fd, b"%d," % step)
        yield
    for fd in descriptors:
        info = os.fstat(fd)
        print("links", info.st_nlink, "offset", os.lseek(fd, 0, os.SEEK_CUR), digest(os.pread(fd, PAGE, 0)))


def create(path):
    return os.open(path, os.O_RDWR | os.O_CREAT)


# Each part sets up, yields once for each step, and then reports.
def attributes():
    os.makedirs("tree/empty-folder")
    os.mkdir("tree/sticky")
    for name in "plain", "setuid", "no-access", "new\nline", os.fsdecode(b"\xff\xfe"), "n" * 255:
        Path("tree", name).write_bytes(os.fsencode(name))
    Path("tree/empty").touch()
    os.link("tree/plain", "tree/sticky/hard")
    os.symlink("plain", "tree/soft")
    os.symlink("/no/such/file", "tree/dangling")
    for name in "setuid", "dangling", "empty-folder":
        os.lchown(f"tree/{name}", 1234, 5678)
    for name, mode in ("setuid", 0o6755), ("sticky", 0o1777), ("no-access", 0):
        os.chmod(f"tree/{name}", mode)
    os.setxattr("tree/plain", "user.binary", b"\0\xff")
    os.setxattr("tree/sticky", "user.empty", b"")
    for number, path in enumerate([Path("tree"), *sorted(Path("tree").rglob("*"))]):
        os.utime(path, ns=(0, (number - 2) * 10**17 + 123456789), follow_symlinks=False)
    yield from range(STEPS)
    describe("tree", times=True)
    print("one inode", os.path.samefile("tree/plain", "tree/sticky/hard"))


def sparse():
    fd = create("sparse")
    os.ftruncate(fd, GIB)
    places = [step * (GIB // STEPS) for step in range(STEPS)]
    for place in places:
        os.pwrite(fd, b"%d" % place, place)
        yield
    info = os.fstat(fd)
    print(info.st_size, "sparse", info.st_blocks * 512 < GIB // 64)
    print(digest(b"".join(os.pread(fd, 2 * PAGE, place) for place in places)))


def mapped():
    paths, maps = ["mapped", "/dev/shm/mapped", "/usr/local/mapped"], []
    for fd in *map(create, paths), os.memfd_create("mapped"):
        os.ftruncate(fd, 4 * PAGE)
        maps.append(mmap.mmap(fd, 0))
        os.close(fd)
    for step in range(STEPS):
        for memory in maps:
            memory[step * 300] += step + 1
        yield
    print(*map(digest, maps))
    for path in paths:
        describe(path)


def unlinked():
    paths = ["gone", "/tmp/gone", "/dev/shm/gone"]
    descriptors = [create(path) for path in paths]
    for path in paths:
        os.unlink(path)
    yield from write_at_each_step(*descriptors, os.memfd_create("unnamed"))


def other_name():
    os.mkdir("names")
    fd = create("names/first")
    os.link("names/first", "names/second")
    os.unlink("names/first")
    yield from write_at_each_step(fd)
    describe("names")


def temporary():
    paths = ["/tmp/kept", "/var/tmp/kept", "/dev/shm/kept"]
    yield from write_at_each_step(*map(create, paths))
    for path in paths:
        describe(path)


def system_folders():
    with open("/etc/passwd", "a") as file:
        file.write("guest:x:4321:4321::/:/bin/sh\n")
    os.unlink("/etc/issue")
    shutil.rmtree("/etc/apt")
    os.mkdir("/etc/apt")
    Path("/etc/apt/own").write_text("all that is left")
    os.rename("/etc/pam.d", "/etc/moved")
    moved = open("/etc/moved/other", "rb", buffering=0)
    start = moved.read(10)
    yield from write_at_each_step(create("/usr/local/held"))
    print("still there", os.path.lexists("/etc/issue"), os.path.lexists("/etc/pam.d"))
    print("read across", start + moved.read() == Path("/etc/moved/other").read_bytes())
    print("moved", digest(" ".join(sorted(os.listdir("/etc/moved"))).encode()))
    for path in "/etc/passwd", "/etc/apt", "/usr/local/held":
        describe(path)


def system_unlinked():
    with tempfile.TemporaryFile(dir="/usr/local") as file:
        yield from write_at_each_step(file.fileno())


def fifo():
    os.mkfifo("fifo")
    fd = os.open("fifo", os.O_RDWR)
    for step in range(STEPS):
        os.write(fd, b"%d," % step)
        yield
    print(os.read(fd, PAGE))
    describe("fifo")


def converse(family, address):
    listener = socket.socket(family)
    listener.bind(address)
    listener.listen()
    address, client = listener.getsockname(), socket.socket(family)
    client.connect(address)
    server, _ = listener.accept()
    for step in range(STEPS):
        client.sendall(b"%d," % step)
        yield
    client.close()
    print(server.makefile("rb").read())
    with socket.socket(family) as late:
        late.connect(address)
        late.sendall(b"still listening")
        print(listener.accept()[0].recv(PAGE))


def unix_socket():
    yield from converse(socket.AF_UNIX, "socket")
    describe("socket")


def tcp():
    yield from converse(socket.AF_INET, ("127.0.0.1", 0))


def inotify():
    os.mkdir("watched")
    fd = libc.inotify_init1(os.O_NONBLOCK)
    libc.inotify_add_watch(fd, b"watched", IN_CREATE)
    yield from range(STEPS)
    Path("watched/new").touch()
    print(os.read(fd, PAGE)[16:].rstrip(b"\0"))


def events():
    counter, poll = os.eventfd(0), select.epoll()
    poll.register(counter, select.EPOLLIN)
    for step in range(STEPS):
        os.eventfd_write(counter, step)
        yield
    print("ready", poll.poll(0) == [(counter, select.EPOLLIN)], os.eventfd_read(counter))


def timer():
    fd = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    libc.timerfd_settime(fd, 0, struct.pack("4q", 0, 10**7, 0, 10**7), None)
    yield from range(STEPS)
    print("ticks twice", [bool(select.select([fd], [], [], 1)[0] and os.read(fd, 8)) for _ in range(2)])


def listing():
    folders = ["many", "/usr/local/many"]
    for folder in folders:
        os.mkdir(folder)
        for number in range(STEPS * 60):
            Path(folder, str(number)).touch()
    scans = [(os.scandir(folder), set()) for folder in folders]
    for _ in range(STEPS):
        for scan, seen in scans:
            seen.update(entry.name for entry in itertools.islice(scan, 60))
        yield
    print("listed", *(len(seen) for _, seen in scans))


def terminal():
    master, slave = os.openpty()
    lines = []
    for step in range(STEPS):
        os.write(master, b"%d\n" % step)
        lines.append(os.read(slave, PAGE))
        yield
    print(os.ttyname(slave), digest(b"".join(lines)))


def working_folder():
    fd = os.open(".", os.O_DIRECTORY)
    yield from range(STEPS)
    print(os.getcwd(), os.path.samestat(os.fstat(fd), os.stat(".")), oct(os.umask(0)))


PARTS = [attributes, sparse, mapped, unlinked, other_name, temporary, system_folders, system_unlinked]
PARTS += [fifo, unix_socket, tcp, inotify, events, timer, listing, terminal, working_folder]

if "AFLOAT_JOB_ID" not in os.environ:
    sys.exit("This changes /etc and /usr, so it runs only as a job.")
token = os.urandom(8).hex()
os.umask(0o027)
os.makedirs("sub/folder")
os.chdir("sub/folder")
parts = [part() for part in PARTS if part.__name__ in sys.argv[1:] or not sys.argv[1:]]

print("token", token, flush=True)
for step in range(STEPS):
    for part in parts:
        next(part)
    print("step", step, flush=True)
    time.sleep(0.1)
for part in parts:
    print("part", part.__name__)
    next(part, None)
print("token", token)
