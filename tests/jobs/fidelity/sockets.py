"""States of sockets whose ends are both within the job."""

import os
import socket

from checks import expect
from kernel import MIB, PAGE

LOOPBACK = "127.0.0.1", 0
PATIENCE_SECONDS = 5


def receive_all(connection):
    """Returns what arrives, and how the stream ended."""
    received = b""
    connection.settimeout(PATIENCE_SECONDS)
    try:
        while chunk := connection.recv(MIB):
            received += chunk
    except OSError as error:
        return received, type(error).__name__
    return received, "closed"


def datagram_socket(family, address):
    bound = socket.socket(family, socket.SOCK_DGRAM)
    bound.bind(address)
    return bound


def queued_datagrams(receiver):
    datagrams = []
    while True:
        try:
            datagrams.append(receiver.recvfrom(PAGE, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return datagrams


def keep_datagrams(family, receiver_address, sender_addresses):
    receiver = datagram_socket(family, receiver_address)
    senders = [datagram_socket(family, address) for address in sender_addresses]
    sent = []
    for number, sender in enumerate(senders):
        message = b"message %d" % number
        sender.sendto(message, receiver.getsockname())
        sent.append((message, sender.getsockname()))
    yield
    expect("the datagrams and their senders", queued_datagrams(receiver), sent)


def unread_udp():
    yield from keep_datagrams(socket.AF_INET, LOOPBACK, [LOOPBACK, LOOPBACK])


def unix_datagram_senders():
    senders = [os.path.abspath("first"), os.path.abspath("second")]
    yield from keep_datagrams(socket.AF_UNIX, os.path.abspath("receiver"), senders)


def closed_tcp_sender():
    """Most of the data waits in a socket that no process has open any more."""
    data = os.urandom(2_000_000)
    listener = socket.create_server(LOOPBACK)
    with socket.create_connection(listener.getsockname(), PATIENCE_SECONDS) as sender:
        receiver, _ = listener.accept()
        sender.sendall(data)
    yield
    received, ending = receive_all(receiver)
    expect("bytes received", len(received), len(data))
    expect("they are those sent", data.startswith(received), True)
    expect("the stream's end", ending, "closed")


def unaccepted_tcp():
    listener = socket.create_server(LOOPBACK)
    client = socket.create_connection(listener.getsockname())
    client.sendall(b"before, ")
    yield
    listener.settimeout(PATIENCE_SECONDS)
    server, _ = listener.accept()
    client.sendall(b"after")
    client.close()
    expect("the stream", receive_all(server), (b"before, after", "closed"))


def renamed_listener():
    """A server binds under one name, and takes its real one only when it listens."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.path.abspath("old"))
    listener.listen()
    os.rename("old", "new")
    yield
    expect("names in the folder", sorted(os.listdir()), ["new"])
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("new")
        client.sendall(b"heard")
    listener.settimeout(PATIENCE_SECONDS)
    server, _ = listener.accept()
    expect("the stream", receive_all(server), (b"heard", "closed"))


STATES = [unread_udp, unix_datagram_senders, closed_tcp_sender, unaccepted_tcp, renamed_listener]
