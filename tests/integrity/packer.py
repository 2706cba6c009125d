"""Compresses a file piece by piece. Halfway, it has the fault that another file names, for 5 s."""

import os
import socket
import subprocess
import sys
import time
import zlib

held = []


def memory_leak():
    held.append(os.urandom(1 << 20))


def fork_storm():
    for _ in range(2):
        if os.fork() == 0:
            time.sleep(10)
            os._exit(0)


def spin():
    # Time for which others have the processor is not held against a job.
    until = time.process_time() + 5
    while time.process_time() < until:
        pass


def stall():
    time.sleep(end - time.time())


def io_flood():
    with open("/tmp/flood", "wb") as scratch:
        scratch.write(bytes(2 << 20))


def unexpected_program():
    if not held:
        held.append(subprocess.Popen(["sleep", "10"]))


def unexpected_listener():
    if not held:
        held.append(socket.create_server(("127.0.0.1", 0)))


def swapped_binary():
    with open(__file__, "a") as script:
        script.write("\n")


with open(sys.argv[1], "rb") as source, open(sys.argv[2]) as order:
    pieces = list(iter(lambda: source.read(1 << 16), b""))
    fault = globals().get(order.read())
for number, piece in enumerate(pieces):
    print(len(zlib.compress(piece, 9)), file=sys.stderr)
    if fault and number == len(pieces) // 2:
        print(time.time())
        end = time.time() + 5
        while time.time() < end:
            fault()
            time.sleep(0.05)
            print("working", file=sys.stderr)
