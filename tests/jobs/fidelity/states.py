#!/usr/bin/env python3
"""Holds states that a checkpoint could lose, and says of each whether it is still as it was.

    states.py NAME...    Sets each state up, prints "ready", and waits for the file "go".
                         Then prints "NAME ok" or "NAME WRONG: what differs" for each, in order.
    states.py --list     Prints the names.

The exit code is 0 once every state has its verdict, right or wrong. The job needs all the modules of this folder.
"""

import os
import select
import signal
import sys
import time
from pathlib import Path

import clocks
import files
import held_tools
import identities
import ipc
import memory
import processes
import settings
import sockets
from checks import differences
from children import Gate, exit_code, fork

MODULES = [clocks, files, held_tools, identities, ipc, memory, processes, settings, sockets]
STATES = {state.__name__: state for module in MODULES for state in module.STATES}
CHECK_SECONDS = 30


class Holder:
    """The process that holds one state, in a folder of its own.

    A state is a generator. It sets up, yields once, and then checks.
    """

    def __init__(self, name):
        self.name = name
        self.gate = Gate()
        reading, writing = os.pipe()
        self.pid = fork(self.hold, writing)
        os.close(writing)
        self.reports = open(reading)

    def hold(self, writing):
        reports = open(writing, "w", buffering=1)
        os.mkdir(self.name)
        os.chdir(self.name)
        state = STATES[self.name]()
        next(state)
        print("ready", file=reports)
        self.gate.wait()
        try:
            next(state, None)
        except Exception as error:
            differences.append(f"{type(error).__name__}: {error}")
        print("WRONG: " + "; ".join(differences) if differences else "ok", file=reports)

    def await_setup(self):
        if self.reports.readline() != "ready\n":
            sys.exit(f"{self.name} could not be set up")

    def verdict(self):
        self.gate.open()
        answered, _, _ = select.select([self.reports], [], [], CHECK_SECONDS)
        if not answered:
            os.kill(self.pid, signal.SIGKILL)
            return f"WRONG: no answer in {CHECK_SECONDS} s"
        report = self.reports.readline().strip()
        code = exit_code(self.pid)
        return report or f"WRONG: its process ended with {code}"


def main(names):
    if names == ["--list"]:
        print(*STATES, sep="\n")
        return
    if not names:
        sys.exit(__doc__)
    for name in names:
        if name not in STATES:
            sys.exit(f"No state is named {name}. --list prints the names.")

    holders = []
    for name in names:
        holder = Holder(name)
        holder.await_setup()
        holders.append(holder)
    print("ready", flush=True)
    while not Path("go").exists():
        time.sleep(0.1)
    for holder in holders:
        print(holder.name, holder.verdict(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
