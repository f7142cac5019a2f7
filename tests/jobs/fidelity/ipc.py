"""States of event counters, System V objects and POSIX queues."""

import ctypes
import os
import struct

from checks import error_of, expect
from children import Gate, exit_code, fork, wait_until
from kernel import PAGE, call

IPC_PRIVATE = 0
IPC_RMID = 0
IPC_STAT = 2
GETVAL = 12
SEM_UNDO = 0x1000
SHM_DEST = 0o1000
IPC_MODE_OFFSET = 20
MESSAGE_SIZE = 64


def semaphore_eventfd():
    counter = os.eventfd(3, os.EFD_SEMAPHORE | os.EFD_NONBLOCK)
    yield
    expect("one read takes", os.eventfd_read(counter), 1)


def semaphore_undo():
    """The kernel takes back a process's change to the semaphore when the process ends."""
    first = [0, 30000, 5, 32767]
    changes = [1, -29000, 0, -1]
    held = [value + change for value, change in zip(first, changes)]
    semaphores = call("semget", IPC_PRIVATE, len(first), 0o600)
    gate = Gate()

    def values():
        return [call("semctl", semaphores, number, GETVAL) for number in range(len(first))]

    def add(amounts, flags):
        for number, amount in enumerate(amounts):
            if amount:
                call("semop", semaphores, struct.pack("Hhh", number, amount, flags), 1)

    def change_and_wait():
        add(changes, SEM_UNDO)
        gate.wait()

    add(first, 0)
    child = fork(change_and_wait)
    wait_until(lambda: values() == held)
    yield
    expect("the values while the child lives", values(), held)
    gate.open()
    expect("the child's exit code", exit_code(child), 0)
    expect("the values after its end", values(), first)
    call("semctl", semaphores, 0, IPC_RMID)


def removed_segment():
    """The segment is marked to go when the last process detaches it."""
    content = b"shared"
    segment = call("shmget", IPC_PRIVATE, PAGE, 0o600)
    address = call("shmat", segment, None, 0)
    ctypes.memmove(address, content, len(content))
    call("shmctl", segment, IPC_RMID, None)
    yield
    expect("the content", ctypes.string_at(address), content)
    status = ctypes.create_string_buffer(256)
    call("shmctl", segment, IPC_STAT, status)
    (mode,) = struct.unpack_from("H", status, IPC_MODE_OFFSET)
    expect("marked for removal", bool(mode & SHM_DEST), True)
    call("shmdt", address)
    expect("once detached, asking for it gives", error_of(call, "shmctl", segment, IPC_STAT, status), "EINVAL")


def closed_posix_queue():
    """The queue holds a message while nobody has it open."""
    name = b"/queue-%d" % os.getpid()
    message = b"waiting"
    priority = 5
    attributes = (ctypes.c_long * 8)(0, 1, MESSAGE_SIZE)
    queue = call("mq_open", name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, attributes)
    call("mq_send", queue, message, len(message), priority)
    call("mq_close", queue)
    yield
    queue = call("mq_open", name, os.O_RDONLY | os.O_NONBLOCK)
    call("mq_unlink", name)
    received = ctypes.create_string_buffer(MESSAGE_SIZE)
    received_priority = ctypes.c_uint()
    call("mq_receive", queue, received, MESSAGE_SIZE, ctypes.byref(received_priority))
    expect("the message", received.value, message)
    expect("its priority", received_priority.value, priority)


STATES = [semaphore_eventfd, semaphore_undo, removed_segment, closed_posix_queue]
