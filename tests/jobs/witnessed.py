#!/usr/bin/env python3
"""Tells a witness outside of every step, and runs until the witness says stop. Checks its memory and files as it goes."""

import argparse
import mmap
import os
import random
import socket
import time
import zlib

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("host")
parser.add_argument("port", type=int)
parser.add_argument("--mib", type=int, default=8)
args = parser.parse_args()

MIB = 1 << 20
token = os.urandom(8).hex()
heap = mmap.mmap(-1, args.mib * MIB, flags=mmap.MAP_PRIVATE)
for _ in range(args.mib):
    heap.write(os.urandom(MIB))


def checksum(part):
    return zlib.crc32(heap[part * MIB : part * MIB + 8192])


def tell(message):
    """A float breaks a connection that is open just then, so this tries until it has an answer."""
    while True:
        try:
            with socket.create_connection((args.host, args.port), timeout=5) as witness:
                witness.sendall(f"{token} {message}\n".encode())
                if answer := witness.recv(1):
                    return answer
        except OSError:
            time.sleep(0.05)


checksums, whole = [checksum(part) for part in range(args.mib)], zlib.crc32(heap)
print("token", token, flush=True)
step = 0
with open("steps", "ab", buffering=0) as steps:
    while True:
        part = random.randrange(args.mib)
        intact = checksum(part) == checksums[part] and os.path.getsize("steps") == step
        steps.write(b".")
        print("step", step, flush=True)
        if tell(step if intact else "wrong") == b"s":
            break
        step += 1
        time.sleep(0.05)
tell("end" if zlib.crc32(heap) == whole else "wrong")
print("token", token)
