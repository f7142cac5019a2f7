"""Starts child processes, holds them, and waits for them."""

import os
import time
import traceback


class Gate:
    """Holds a process or a thread until another opens it. Waiting takes no CPU time and no timer."""

    def __init__(self):
        self.reading, self.writing = os.pipe()

    def wait(self):
        os.read(self.reading, 1)

    def open(self):
        os.write(self.writing, b".")


def fork(function, *arguments):
    """Calls the function in a child, whose exit code is its result. Returns the child's id."""
    pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        code = function(*arguments) or 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(code)


def exit_code(pid):
    _, status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(status)


def wait_until(condition):
    while not condition():
        time.sleep(0.01)
