"""Kernels that take each token's row alone, forward and backward."""

import math

from diji.engines.cpu.kernels.instructions import NONE
from diji.engines.cpu.kernels.rows import inverse_sigmoid, sigmoid_terms, tanh
from diji.engines.cpu.kernels.target import LANES
from diji.engines.cpu.kernels.vectors import (
    exp,
    floats,
    fma,
    gather,
    ints,
    kernel,
    lane_numbers,
    largest,
    load,
    longs,
    maximum,
    minimum,
    splat,
    store,
    total,
    where,
)
from diji.engines.functions import ADD, MULTIPLY, RELU, SCALE, TANH
from diji.training.cpu.kernels.instructions import (
    Accumulate,
    Dropout,
    Elementwise,
    Frame,
    Lookup,
    Loss,
    Normalise,
    Shuffle,
    get,
    matrix,
    put,
    side_of,
)


@kernel
def lookup(op: Lookup, frame: Frame) -> None:
    values, table, side = matrix(frame, op.values), matrix(frame, op.table), side_of(frame, op.side)
    indexes = longs(side.positions if op.by_position else side.tokens)
    for row in range(side.rows):
        entry = floats(table.address + indexes[row] * table.stride)
        for start in range(0, op.width, op.table_width):
            for i in range(0, op.table_width, LANES):
                if op.backward:
                    store(entry, i, load(entry, i) + get(values, row, start + i))
                else:
                    put(values, row, start + i, load(entry, i))


@kernel
def elementwise(op: Elementwise, frame: Frame) -> None:
    target, source, other = matrix(frame, op.target), matrix(frame, op.source), matrix(frame, op.other)
    a, b, c = sigmoid_terms(op.function)
    zero, factor = splat(0.0), splat(op.factor)
    for row in range(side_of(frame, op.side).rows):
        if op.function == ADD:
            for i in range(0, op.width, LANES):
                put(target, row, i, get(source, row, i) + get(other, row, i))
        elif op.function == MULTIPLY:
            for i in range(0, op.width, LANES):
                put(target, row, i, get(source, row, i) * get(other, row, i))
        elif op.function == SCALE:
            for i in range(0, op.width, LANES):
                put(target, row, i, get(source, row, i) * factor)
        elif op.function == RELU:
            for i in range(0, op.width, LANES):
                x = get(source, row, i)
                put(target, row, i, where(x > zero, x if op.other == NONE else get(other, row, i), zero))
        elif op.function == TANH:
            for i in range(0, op.width, LANES):
                y = tanh(get(source, row, i))
                put(target, row, i, y if op.other == NONE else (1.0 - y * y) * get(other, row, i))
        else:
            for i in range(0, op.width, LANES):
                x = get(source, row, i)
                sigmoid = 1.0 / inverse_sigmoid(x, a, b, c)
                result = x * sigmoid
                if op.other != NONE:
                    square = minimum(x * x, splat(50.0))
                    inner_slope = fma(fma(square, splat(5 * c), splat(3 * b)), square, splat(a))
                    result = fma(result * (1.0 - sigmoid), inner_slope, sigmoid) * get(other, row, i)
                put(target, row, i, result)


@kernel
def dropout(op: Dropout, frame: Frame) -> None:
    target, source = matrix(frame, op.target), matrix(frame, op.source)
    threshold, kept = int(op.probability * (1 << 24)), splat(1 / (1 - op.probability))
    counter = lane_numbers() + (frame.seed + op.key * 0x3C6EF372)
    for row in range(side_of(frame, op.side).rows):
        for i in range(0, op.width, LANES):
            bits = (counter ^ (counter >> 16)) * 0x21F0AAAD  # a hash of the element's number
            bits = (bits ^ (bits >> 15)) * 0x735A2D97
            put(target, row, i, where((bits >> 8) < threshold, splat(0.0), get(source, row, i) * kept))
            counter += LANES


@kernel
def shuffle(op: Shuffle, frame: Frame) -> None:
    target, source, order = matrix(frame, op.target), matrix(frame, op.source), ints(matrix(frame, op.order).address)
    scratch = floats(frame.scratch)
    for row in range(side_of(frame, op.side).rows):
        for i in range(0, op.width, LANES):
            store(scratch, i, get(source, row, i))
        for i in range(0, op.width, LANES):
            put(target, row, i, gather(scratch, load(order, i)))


@kernel
def accumulate(op: Accumulate, frame: Frame) -> None:
    target, source = matrix(frame, op.target), matrix(frame, op.source)
    for row in range(side_of(frame, op.side).rows if op.rows == NONE else op.rows):
        for i in range(0, op.width, LANES):
            put(target, row, i, get(target, row, i) + get(source, row, i))


@kernel
def normalise(op: Normalise, frame: Frame) -> None:
    target, source, gradient = matrix(frame, op.target), matrix(frame, op.source), matrix(frame, op.gradient)
    weight, bias = floats(matrix(frame, op.weight).address), floats(matrix(frame, op.bias).address)
    weight_gradient = floats(matrix(frame, op.weight_gradient).address)
    centred, weighted, share = floats(frame.scratch), floats(frame.scratch + 4 * op.width), 1 / op.width
    for row in range(side_of(frame, op.side).rows):
        for start in range(0, op.repeats * op.width, op.width):
            sums = squares = products = mean = splat(0.0)
            if op.centre:
                for i in range(0, op.width, LANES):
                    mean += get(source, row, start + i)
                mean = splat(total(mean) * share)
            for i in range(0, op.width, LANES):
                x = get(source, row, start + i) - mean
                squares = fma(x, x, squares)
                store(centred, i, x)
            scale = splat(1 / math.sqrt(total(squares) * share + op.eps))
            if op.gradient == NONE:
                for i in range(0, op.width, LANES):
                    put(target, row, start + i, fma(load(centred, i) * scale, load(weight, i), load(bias, i)))
                continue
            for i in range(0, op.width, LANES):
                normal, given = load(centred, i) * scale, get(gradient, row, start + i)
                if op.weight_gradient != NONE:
                    store(weight_gradient, i, fma(given, normal, load(weight_gradient, i)))
                given *= load(weight, i)
                sums, products = sums + given, fma(given, normal, products)
                store(weighted, i, given)
            # The norm undoes any change of the mean or the size, so the gradient has no part along either.
            along_mean, along_size = splat(total(sums) * share * op.centre), scale * (total(products) * share)
            for i in range(0, op.width, LANES):
                put(target, row, start + i, (load(weighted, i) - along_mean - load(centred, i) * along_size) * scale)


@kernel
def loss(op: Loss, frame: Frame) -> None:
    logits, labels, scratch = matrix(frame, op.logits), longs(frame.labels), floats(frame.scratch)
    last = (op.vocabulary - 1) & -LANES
    is_real, zero = lane_numbers() < op.vocabulary - last, splat(0.0)
    for row in range(side_of(frame, op.side).rows):
        label, done = labels[row], 0
        if label >= 0:
            top = where(is_real, get(logits, row, last), splat(-1e30))
            for i in range(0, last, LANES):
                top = maximum(get(logits, row, i), top)
            top = splat(largest(top))
            chosen = total(where((lane_numbers() ^ label % LANES) < 1, get(logits, row, label & -LANES) - top, zero))
            sums = where(is_real, exp(minimum(get(logits, row, last) - top, zero)), zero)
            store(scratch, last, sums)
            for i in range(0, last, LANES):
                odds = exp(get(logits, row, i) - top)
                sums += odds
                store(scratch, i, odds)
            whole = total(sums)
            floats(frame.losses)[0] += math.log(whole) - chosen
            scratch[label] -= (1 - frame.smoothing) * whole
            factor, floor = splat(frame.loss_scale / whole), splat(-frame.loss_scale * frame.smoothing / op.vocabulary)
            for i in range(0, last, LANES):
                put(logits, row, i, fma(load(scratch, i), factor, floor))
            put(logits, row, last, where(is_real, fma(load(scratch, last), factor, floor), zero))
            done = last + LANES
        for i in range(done, op.width, LANES):
            put(logits, row, i, zero)
