"""The steps of steps.h, and the arguments that each can be given."""

from dataclasses import dataclass

# Numbers, or C expressions, of which one is drawn.
Choices = range | tuple[str, ...]


@dataclass(frozen=True)
class Step:
    function: str
    # Without the last argument of a wait, its duration, and of a hold, the steps that run meanwhile.
    arguments: tuple[Choices, ...]
    weight: float
    needs_own_process: bool


def step(function: str, *arguments: Choices, weight: float = 1, alone: bool = False) -> Step:
    return Step(function, arguments, weight, alone)


def one_of(words: str) -> tuple[str, ...]:
    return tuple(words.split())


BOOLEAN = one_of("false true")
STREAM_SOCKETS = one_of("UNIX_STREAM TCP")
STREAMS = ("PIPE", *STREAM_SOCKETS)
MESSAGE_SOCKETS = one_of("UNIX_DATAGRAM UNIX_PACKET UDP")
SOCKETS = STREAM_SOCKETS + MESSAGE_SOCKETS
CHANNELS = STREAMS + MESSAGE_SOCKETS
PIPE = one_of("PIPE")
SENDERS = one_of("STILL_OPEN HALF_CLOSED CLOSED")
LOCKS = one_of("FLOCK POSIX_LOCK OFD_LOCK")
EDITS = one_of("WRITE WRITE TRUNCATE PUNCH_HOLE LINK RENAME CHMOD SET_XATTR SET_TIMES")
SYSTEM_PATHS = one_of('"/bin/sh" "/etc/passwd" "/usr/include/linux" "/usr/include/stdio.h"')

MONOTONIC = one_of("CLOCK_MONOTONIC")
STEADY_CLOCKS = one_of("CLOCK_MONOTONIC CLOCK_BOOTTIME")
# A wait until a time of the wall clock is judged by that clock, so it does not matter how far that moves.
DEADLINE_CLOCKS = one_of("CLOCK_MONOTONIC CLOCK_REALTIME")

# A blocking call, with the clocks and the channels that it can use.
POLLS = (one_of("in_poll in_ppoll in_select in_pselect in_epoll_wait in_epoll_pwait"), MONOTONIC, CHANNELS)
TIMED_RECEIVE = (one_of("in_timed_recv"), MONOTONIC, SOCKETS)
READ = (one_of("in_read"), MONOTONIC, CHANNELS)
SLEEPS = (one_of("in_sleep in_nanosleep in_nanosleep_with_remainder"), MONOTONIC, PIPE)
TIMERS = (one_of("in_clock_nanosleep in_clock_nanosleep_until in_timerfd in_timerfd_until"), STEADY_CLOCKS, PIPE)
RENDEZVOUS = (one_of("in_futex in_futex_until in_sem_timedwait in_semtimedop in_sigtimedwait"), MONOTONIC, PIPE)
DEADLINES = (one_of("in_sem_timedwait in_cond_timedwait in_clock_nanosleep_until"), DEADLINE_CLOCKS, PIPE)

TIMED_CALLS = (POLLS, TIMED_RECEIVE, SLEEPS, TIMERS, RENDEZVOUS)
THREAD_SOURCES = one_of("THREAD_TIMER OTHER_THREAD")
PROCESS_SOURCES = one_of("ALARM REAL_TIMER")

WAITS = (
    *(step("time_out", *calls, weight=len(calls[0])) for calls in (*TIMED_CALLS, DEADLINES)),
    *(step("wake", *calls) for calls in (POLLS, TIMED_RECEIVE, READ)),
    *(step("interrupt", *calls, THREAD_SOURCES, weight=0.6) for calls in TIMED_CALLS),
    *(step("interrupt", *calls, PROCESS_SOURCES, weight=0.6, alone=True) for calls in TIMED_CALLS),
    step("interrupt", *READ, THREAD_SOURCES, weight=2),
    step("interrupt", *READ, PROCESS_SOURCES, weight=4, alone=True),
    step("read_between_ticks", STREAMS, range(2, 5), weight=3, alone=True),
    step("read_through_restarting_handler", CHANNELS, weight=2),
    step("write_to_slow_reader", STREAMS, BOOLEAN, range(700_000, 1_200_000), weight=4),
    step("receive_from_slow_writer", STREAM_SOCKETS, range(2, 60_000), weight=2),
    step("await_child", range(256)),
    step("await_lock", LOCKS, weight=2),
    step("await_semaphore_undo", range(1, 100)),
)

HOLDS = (
    # These sizes fit in the kernel's buffers. Over TCP, the larger ones stay in part with the sender.
    step("hold_unread_bytes", PIPE, one_of("STILL_OPEN CLOSED"), range(1, 60_000)),
    step("hold_unread_bytes", one_of("UNIX_STREAM"), SENDERS, range(1, 100_000)),
    step("hold_unread_bytes", one_of("TCP"), SENDERS, range(1, 250_000)),
    step("hold_unread_messages", MESSAGE_SOCKETS, range(1, 6)),
    step("hold_ignored_signals", range(50, 500), weight=3, alone=True),
    step("hold_process_signals", range(1, 6), weight=2, alone=True),
    step("hold_thread_signals", range(1, 6)),
    step("hold_eventfd", BOOLEAN, range(5)),
    step("hold_ticking_timerfd", range(20, 400)),
    # Rare, since a user may have only 128 watchers on the whole machine.
    step("hold_inotify_events", range(1, 6), weight=0.3),
    step("hold_zombie", one_of("false false true"), range(256)),
    step("hold_attribute", one_of("AFFINITY NICE TIMER_SLACK IO_PRIORITY"), range(1000), weight=2),
    step("hold_attribute", one_of("UMASK"), range(64), alone=True),
    step("hold_lock", LOCKS, BOOLEAN, range(5000), range(1, 5000), weight=2),
    step("hold_mapping", one_of("ANONYMOUS NAMED_FILE DELETED_FILE MEMFD"), BOOLEAN, range(1, 40), weight=3),
    step("hold_wipe_on_fork", range(1, 20), weight=0.5),
    step("hold_edited_file", range(3), EDITS, range(300_000), range(1, 70_000), weight=5),
    step("hold_open_file", one_of("KEPT DELETED RENAMED REPLACED NEVER_NAMED"), BOOLEAN, range(1, 50_000), weight=2),
    step("hold_system_path", SYSTEM_PATHS, weight=0.5),
    step("hold_listing", BOOLEAN, range(1, 1500), weight=0.7),
    step("hold_hard_links", range(2, 20), weight=0.7),
)

# These take no time.
ACTIONS = (
    step("take_process_ids", range(1, 4)),
    step("add_to_totals", range(1, 5000)),
)
