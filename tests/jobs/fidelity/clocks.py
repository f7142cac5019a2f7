"""States of clocks and timers."""

import ctypes
import os
import resource
import signal
import struct
import time

from checks import expect, expect_at_least
from children import exit_code, fork
from kernel import call, process_field

SIGEV_THREAD_ID = 4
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


def main_thread_timer():
    """The timer signals the main thread alone."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    event = struct.pack("qiii44x", 0, signal.SIGUSR1, SIGEV_THREAD_ID, os.getpid())
    timer = ctypes.c_void_p()
    call("timer_create", time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
    yield
    call("timer_settime", timer, 0, Itimerspec(0, 0, 0, 1), None)
    expect("the signal came", signal.sigtimedwait([signal.SIGUSR1], 20) is not None, True)


STATES = [main_thread_timer, monotonic_clock, cpu_time, children_cpu_time, start_time, absolute_timer]
