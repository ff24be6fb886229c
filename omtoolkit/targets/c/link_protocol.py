"""What `net_link.c` and `om.connect` say to each other. docs/link.md describes it."""

import struct
from enum import IntEnum

VERSION = 1
# The session, the sequence number, a command or a status, an area, and two numbers.
HEADER = struct.Struct("<IBBBII")
MOST_DATA_BYTES, CRC_BYTES = 256, 4
FRAME_BYTES = HEADER.size + MOST_DATA_BYTES + CRC_BYTES


class Command(IntEnum):
    HELLO = 1
    READ = 2
    WRITE = 3
    RESTART = 4
    INIT = 5
    SELFTEST = 6
    SEAL = 7
    LOAD = 8
    STORE = 9
    ANSWER = 10  # `net_predict` or `net_classify`.
    GO_ON = 11
    CLEAR_MEMORY = 12  # `net_reset`.
    TRAIN = 13
    FLUSH = 14
    LEARN = 15
    PRACTICE = 16
    FORGET = 17


class Status(IntEnum):
    DONE = 128
    PAUSED = 129
    REFUSED = 130
    RESTARTED = 131


class Area(IntEnum):
    ABOUT = 0
    SAVED = 1
    STATE = 2
    OUTPUTS = 3
    TICKS = 4
    ARRAYS = 8  # The first of them: the inputs, then the outputs, then the targets.


class Watching(IntEnum):
    """How a call of ANSWER is traced."""

    PLAIN = 0
    STEPPED = 1
    TIMED = 2
    ABANDONED = 3  # Only within the firmware.
