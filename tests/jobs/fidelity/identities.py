"""States that rest on what programs know a file by: its device number, inode number and change time."""

import ctypes
import os
import shutil
import tempfile
from pathlib import Path

from checks import expect
from kernel import call

RTLD_DI_LINKMAP = 2


class LinkMap(ctypes.Structure):
    _fields_ = [("address", ctypes.c_void_p), ("path", ctypes.c_char_p)]


def keep_identities(*paths):
    before = {path: os.lstat(path) for path in paths}
    yield
    for path in paths:
        after = os.lstat(path)
        for field in "st_dev", "st_ino", "st_ctime_ns":
            expect(f"{field} of {path}", getattr(after, field), getattr(before[path], field))


def own_identity():
    os.mkdir("folder")
    Path("closed").write_text("closed")
    Path("linked").write_text("linked")
    os.link("linked", "folder/second-name")
    os.symlink("closed", "symlink")
    with open("open", "w+"):
        yield from keep_identities("folder", "closed", "linked", "symlink", "open")


def usr_identity():
    yield from keep_identities("/usr/bin/env", "/usr/share")


def etc_identity():
    yield from keep_identities("/etc/profile", "/etc/profile.d")


def changed_etc_identity():
    path = Path("/etc/issue")
    # Writing the same bytes makes the file the job's own, and does no harm outside a job.
    with path.open("r+b") as file:
        file.write(path.read_bytes())
    yield from keep_identities(path)


def shm_identity():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        yield from keep_identities(file.name)


def load(name):
    """Loads a library, and returns the path of the one that the loader gave."""
    library = ctypes.CDLL(name)
    link_map = ctypes.POINTER(LinkMap)()
    call("dlinfo", library._handle, RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return os.fsdecode(link_map.contents.path)


def dlopen():
    """The loader takes a file for a library that it already has if their numbers are the same."""
    small_library = load("libdl.so.2")
    paths = [os.path.abspath(f"lib{number}.so") for number in range(200)]
    for path in paths:
        shutil.copy(small_library, path)
    for path in paths[:100]:
        load(path)
    os.link(paths[0], "second-name.so")
    yield
    expect("libraries taken for another", sum(load(path) != path for path in paths), 0)
    expect("a loaded library's second name gives", load("./second-name.so"), paths[0])


def deleted_library():
    """Java unpacks its libraries, loads them and deletes them. No new one may be taken for one of those."""
    small_library = load("libdl.so.2")

    def load_copy(name):
        path = os.path.abspath(shutil.copy(small_library, name))
        return load(path) == path

    for number in range(20):
        load_copy(f"old{number}.so")
        os.unlink(f"old{number}.so")
    yield
    expect("libraries taken for another", sum(not load_copy(f"new{number}.so") for number in range(400)), 0)


STATES = [deleted_library, own_identity, usr_identity, etc_identity, changed_etc_identity, shm_identity, dlopen]
