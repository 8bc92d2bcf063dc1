"""Runs the instructions that lie between two matrix products."""

from diji.engines.cpu.kernels.instructions import INSTRUCTION_BYTES, reader
from diji.engines.cpu.kernels.vectors import longs
from diji.training.cpu.kernels import instructions as isa
from diji.training.cpu.kernels.attention import attend
from diji.training.cpu.kernels.rows import accumulate, dropout, elementwise, lookup, loss, normalise, shuffle

_lookup, _elementwise, _dropout, _shuffle, _accumulate, _normalise, _attend, _loss = map(reader, isa.INSTRUCTIONS)


def enter(frame_address: int, first: int, end: int) -> int:
    frame = isa.read_frame(frame_address)
    for instruction in range(first, end, INSTRUCTION_BYTES):
        opcode, fields = longs(instruction)[0], instruction + 8
        if opcode == isa.ELEMENTWISE:
            elementwise(_elementwise(fields), frame)
        elif opcode == isa.ACCUMULATE:
            accumulate(_accumulate(fields), frame)
        elif opcode == isa.DROPOUT:
            dropout(_dropout(fields), frame)
        elif opcode == isa.NORMALISE:
            normalise(_normalise(fields), frame)
        elif opcode == isa.ATTEND:
            attend(_attend(fields), frame)
        elif opcode == isa.SHUFFLE:
            shuffle(_shuffle(fields), frame)
        elif opcode == isa.LOOKUP:
            lookup(_lookup(fields), frame)
        else:
            loss(_loss(fields), frame)
    return 0
