"""States of clocks and timers."""

import ctypes
import os
import resource
import time

from checks import expect, expect_at_least
from children import exit_code, fork
from kernel import call, process_field

TFD_TIMER_ABSTIME = 1
DAY = 24 * 60 * 60
TIMER_TOLERANCE = 0.05

Itimerspec = ctypes.c_long * 4


def never_go_back(readers):
    before = {name: read() for name, read in readers.items()}
    yield
    for name, read in readers.items():
        expect_at_least(name, read(), before[name])


def use_cpu():
    # More than a restore takes, so that a count that starts again cannot catch up.
    while time.process_time() < 0.3:
        pass


def cpu_seconds(who):
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def monotonic_clock():
    yield from never_go_back({
        "CLOCK_MONOTONIC": time.monotonic,
        "CLOCK_BOOTTIME": lambda: time.clock_gettime(time.CLOCK_BOOTTIME),
    })


def cpu_time():
    use_cpu()
    yield from never_go_back({
        "the process's clock": time.process_time,
        "the thread's clock": time.thread_time,
        "getrusage": lambda: cpu_seconds(resource.RUSAGE_SELF),
        "times": lambda: os.times().user + os.times().system,
    })


def children_cpu_time():
    """What `time` prints for a command whose children have ended."""
    exit_code(fork(use_cpu))
    yield from never_go_back({"getrusage": lambda: cpu_seconds(resource.RUSAGE_CHILDREN)})


def start_time():
    """Programs tell a process from a later one with the same id by this."""
    before = process_field("self", "start_time")
    yield
    expect("the start time", process_field("self", "start_time"), before)


def timer_error(timer, clock, deadline):
    """By how many seconds the timer will miss its deadline. Negative is early."""
    setting = Itimerspec()
    # The timer is read at some moment between the two readings, however busy the host is.
    first = time.clock_gettime(clock)
    call("timerfd_gettime", timer, setting)
    last = time.clock_gettime(clock)
    read_at = deadline - setting[2] - setting[3] / 1e9
    if first - TIMER_TOLERANCE <= read_at <= last + TIMER_TOLERANCE:
        return 0
    return round(first - read_at, 3)


def absolute_timer():
    timers = {}
    for name in "CLOCK_REALTIME", "CLOCK_MONOTONIC":
        clock = getattr(time, name)
        deadline = int(time.clock_gettime(clock)) + DAY
        timer = call("timerfd_create", clock, 0)
        call("timerfd_settime", timer, TFD_TIMER_ABSTIME, Itimerspec(0, 0, deadline, 0), None)
        timers[name] = timer, clock, deadline
    yield
    for name, timer in timers.items():
        expect(f"seconds off on {name}", timer_error(*timer), 0)


STATES = [monotonic_clock, cpu_time, children_cpu_time, start_time, absolute_timer]
