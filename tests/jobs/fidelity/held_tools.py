"""States of everyday tools that stand in mid-run, because the pipe that they write to is full."""

import io
import os
import select
import subprocess
import tarfile
from pathlib import Path

from checks import expect
from children import wait_until
from kernel import MIB

FILES = 3000


def hold(*command, head=0):
    """Reads the head of the tool's output, and yields when the pipe is full. Returns all of its output."""
    reading, writing = os.pipe()
    with open("stderr", "w") as errors:
        tool = subprocess.Popen(command, stdout=writing, stderr=errors)
    pipe = open(reading, "rb")
    output = pipe.read(head)
    wait_until(lambda: not select.select([], [writing], [], 0)[1] or tool.poll() is not None)
    os.close(writing)
    if tool.poll() is not None:
        raise RuntimeError(f"{command[0]} ended before it could be held")
    yield
    output += pipe.read()
    expect("the exit code", tool.wait(), 0)
    expect("the first complaint", Path("stderr").read_text().partition("\n")[0], "")
    return output


def make_tree():
    """Returns each file's content by path. The tree is so deep that the tools close folders, and climb by ".."."""
    contents = {}
    for number in range(FILES):
        path = Path(f"tree/a/b/c/d/e/f/{number % 30}/u/v/w/x/y/a-long-name-that-fills-the-pipe-{number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        contents[str(path)] = b"content %d" % number
        path.write_bytes(contents[str(path)])
    return contents


def make_linked_tree():
    """Tools remember a file by its numbers only if it has a second name, as conda and uv give theirs."""
    contents = make_tree()
    subprocess.run(["cp", "-al", "tree", "twin"], check=True)
    twins = {path.replace("tree", "twin", 1): content for path, content in contents.items()}
    return contents | twins


def held_find():
    contents = make_tree()
    output = yield from hold("find", "tree", "-type", "f")
    found = output.decode().splitlines()
    expect("files listed", len(found), FILES)
    expect("files missed", len(contents.keys() - found), 0)


def held_tar():
    """It stands in the middle of one file, and looks at the file's change time again at its end."""
    content = os.urandom(4 * MIB)
    Path("large").write_bytes(content)
    output = yield from hold("tar", "--create", "--file=-", "large")
    with tarfile.open(fileobj=io.BytesIO(output)) as archive:
        expect("the content is the same", archive.extractfile("large").read() == content, True)


def held_tar_of_links():
    contents = make_linked_tree()
    output = yield from hold("tar", "--create", "--file=-", "tree", "twin", head=MIB)
    stored = {}
    links = 0
    with tarfile.open(fileobj=io.BytesIO(output)) as archive:
        for member in archive:
            if member.islnk():
                stored[member.name] = stored[member.linkname]
                links += 1
            elif member.isfile():
                stored[member.name] = archive.extractfile(member).read()
    expect("files missing or with another's content", len(contents.items() - stored.items()), 0)
    expect("hard links", links, FILES)


def held_cp():
    contents = make_linked_tree()
    os.mkdir("copy")
    yield from hold("cp", "--archive", "--verbose", "tree", "twin", "copy")
    os.chdir("copy")
    copies = [path for path in Path().rglob("*") if path.is_file()]
    copied = {str(path): path.read_bytes() for path in copies}
    expect("files missing or with another's content", len(contents.items() - copied.items()), 0)
    expect("files without two names", sum(path.stat().st_nlink != 2 for path in copies), 0)


def held_rm():
    make_tree()
    yield from hold("rm", "--recursive", "--verbose", "tree")
    expect("the tree is left", os.path.exists("tree"), False)


STATES = [held_find, held_tar, held_tar_of_links, held_cp, held_rm]
