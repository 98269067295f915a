"""What the campaign sets and every server reads, in memory that they share."""

import ctypes
import mmap

FILE_VARIABLE = "FAULTS_DIALS"


class Dials(ctypes.Structure):
    _fields_ = (
        ("clock_offset_ns", ctypes.c_int64),
        ("commit_seconds", ctypes.c_double),
        ("lost_answer_share", ctypes.c_double),
    )


def open_dials(path):
    with open(path, "a+b") as file:
        file.truncate(ctypes.sizeof(Dials))
        return Dials.from_buffer(mmap.mmap(file.fileno(), 0))
