"""Holds 256 MiB, and changes every part of it so many times. Its last line is its processor time."""

import hashlib
import os
import sys
import time

# CRIU cannot save a descriptor that comes from another mount namespace.
os.closerange(3, 1024)
PIECE = 64 << 10
memory = bytearray(256 << 20)
for start in range(0, len(memory), PIECE):
    memory[start : start + PIECE] = os.urandom(PIECE)
for turn in range(int(sys.argv[1])):
    for start in range(0, len(memory), PIECE):
        memory[start : start + 64] = hashlib.blake2b(memory[start : start + PIECE]).digest()
        if start % (16 << 20) == 0:
            print(turn, start, flush=True)
print(time.process_time())
