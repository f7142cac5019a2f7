"""States of process trees and threads."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks import expect
from children import Gate, exit_code, fork, wait_until
from kernel import call, libc, process_field

PR_SET_CHILD_SUBREAPER = 36
PR_GET_CHILD_SUBREAPER = 37


def use_process_ids(count):
    pids = []
    for _ in range(count):
        pid = fork(lambda: 0)
        exit_code(pid)
        pids.append(pid)
    return pids


def process_ids():
    """Scripts name their files after $$, and count on ids not coming round again soon."""
    highest = max(use_process_ids(100))
    yield
    expect("new ids below an earlier one", sum(pid <= highest for pid in use_process_ids(100)), 0)


def unreaped_exit_code():
    """The code is above 127, and so could be taken for death by a signal."""
    child = fork(lambda: 200)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    yield
    expect("the exit code", exit_code(child), 200)


def subreaped_daemon():
    """The leader of the daemon's session has ended, and its parent is a subreaper, as under `tini -s`."""
    call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    gate = Gate()

    def start_daemon():
        os.setsid()
        Path("daemon.pid").write_text(str(fork(gate.wait)))

    exit_code(fork(start_daemon))
    daemon = int(Path("daemon.pid").read_text())
    before = {name: process_field(daemon, name) for name in ("parent", "group", "session")}
    yield
    for name, value in before.items():
        expect(f"the daemon's {name}", process_field(daemon, name), value)
    subreaper = ctypes.c_int()
    call("prctl", PR_GET_CHILD_SUBREAPER, ctypes.byref(subreaper), 0, 0, 0)
    expect("the subreaper flag", subreaper.value, 1)
    gate.open()
    expect("the daemon's exit code", exit_code(daemon), 0)


def near_process_limit():
    """Makes 14 processes, with init, the main program and this one. It is to run alone, under a limit of 16."""
    gate = Gate()
    children = [fork(gate.wait) for _ in range(11)]
    yield
    for _ in children:
        gate.open()
    expect("the children's exit codes", [exit_code(child) for child in children], [0] * 11)


def thread_proc_file():
    """A thread keeps its own file in /proc open, as profilers do."""
    with ThreadPoolExecutor(max_workers=1) as worker:
        statistics = worker.submit(open, "/proc/thread-self/stat").result()
        thread_id = worker.submit(threading.get_native_id).result()
        yield
        expect("the file describes thread", int(statistics.read().split()[0]), thread_id)


def exited_main_thread():
    """The main thread has left with pthread_exit, and a worker carries on."""
    gate = Gate()

    def work():
        gate.wait()
        os._exit(7)

    def hand_over():
        threading.Thread(target=work).start()
        libc.pthread_exit(None)

    child = fork(hand_over)
    wait_until(lambda: process_field(child, "state") == "Z")
    yield
    expect("the main thread's state", process_field(child, "state"), "Z")
    gate.open()
    expect("the exit code", exit_code(child), 7)


STATES = [process_ids, unreaped_exit_code, subreaped_daemon, near_process_limit, thread_proc_file, exited_main_thread]
