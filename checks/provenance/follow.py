"""Follows the data through the tasks in the order in which they ran, and holds each launch's end to its claim."""

from ...scheduler.jit import apart, inline, kernel, prefetch_task
from ...scheduler.state import Mark, Outcome
from ...scheduler.table.addresses import region_of
from ...scheduler.table.kinds import Kind, Option, is_move, is_on_notify, is_reduce
from ...scheduler.table.rows import NONE, Mode, Row
from .inputs import Inputs, Purpose, Workspace
from .split_elements import rejoin
from .values import (
    ALL_ZERO,
    POISON_NODE,
    ZERO_NODE,
    Contents,
    Made,
    append,
    gather,
    label,
    new_node,
    original,
    scatter,
)
from .verdicts import judge_buffer, keep_pieces


@inline
def _is_neutral(contents: Contents, inputs: Inputs, number: int, row: Row, aligned: bool) -> bool:
    node = contents.nodes[original(contents, number)]
    if node.made != Made.CONSTANT:
        return False
    if node.right & ALL_ZERO:
        return bool(inputs.neutral[-1, row.element] >> row.op & 1)
    setter = inputs.rows[node.task]
    if not aligned or (setter.kind != Kind.MEMSET and setter.kind != Kind.FILL):
        return False
    return bool(inputs.neutral[setter.ref, row.element] >> row.op & 1)


@inline
def _survives(contents: Contents, inputs: Inputs, number: int, row: Row) -> bool:
    """Whether a value is the same after a reduce with a neutral one. Other types, seen as floats, can be -0 or NaN."""
    if not contents.is_float[row.element]:
        return True
    node = contents.nodes[original(contents, number)]
    if node.made == Made.INPUT:
        return bool(inputs.members[node.right].element == row.element)
    if node.made == Made.REDUCE:
        return bool(inputs.rows[node.task].element == row.element)
    if node.made == Made.DIVIDE:
        return bool(node.right_at == row.element)
    return bool(node.made != Made.CONSTANT or node.right & ALL_ZERO or node.right_at == row.element)


@inline
def _gives_other(contents: Contents, inputs: Inputs, row: Row, number: int, aligned: bool, other: int) -> bool:
    """Whether reducing node `number` with node `other` gives just `other`."""
    return _is_neutral(contents, inputs, number, row, aligned) and _survives(contents, inputs, other, row)


@inline
def _either_is_divided(contents: Contents, one: int, other: int) -> bool:
    first, second = contents.nodes[original(contents, one)], contents.nodes[original(contents, other)]
    return bool(first.made == Made.DIVIDE or second.made == Made.DIVIDE)


@inline
def _combine(contents: Contents, work: Workspace, inputs: Inputs, task: int, size: int) -> None:
    """Pair the left and right runs byte by byte into the result."""
    row = inputs.rows[task]
    count = left = right = left_used = right_used = 0
    corrupt, mask = inputs.steps[task].marks & Mark.CORRUPT != 0, contents.item_bytes[row.element] - 1
    while size and not contents.counts[0].full:
        one, other = work.left[left], work.right[right]
        step = min(one.size - left_used, other.size - right_used)
        if step <= mask and not size & mask and is_reduce(row.kind):
            left, left_used = rejoin(contents, inputs.rows, work.left, left, left_used, mask + 1)
            right, right_used = rejoin(contents, inputs.rows, work.right, right, right_used, mask + 1)
            one, other = work.left[left], work.right[right]
            step = min(one.size - left_used, other.size - right_used)
        node, at, other_at = int(one.node), one.at + left_used, other.at + right_used
        # A step is whole elements, or else stays within one.
        whole, rest_of_element = not size & mask and step > mask, ((size - 1) & mask) + 1
        step = step & ~mask if whole and not corrupt else min(step, rest_of_element)
        if corrupt:
            node, at, corrupt = new_node(contents, Made.CORRUPT, task, NONE, 0, NONE, 0), 0, False
        elif not is_reduce(row.kind):
            if inputs.history:
                node = new_node(contents, Made.COPY, task, node, 0, other.node, other_at - at)
        elif whole and not other_at & mask and _gives_other(contents, inputs, row, node, not at & mask, other.node):
            node, at = other.node, other_at
        elif not (
            whole and not at & mask and _gives_other(contents, inputs, row, other.node, not other_at & mask, node)
        ):
            is_cut = not contents.is_float[row.element] and _either_is_divided(contents, node, other.node)
            node = new_node(contents, Made.REDUCE, task, node, at, other.node, other_at)
            contents.nodes[node].torn, at = is_cut or not whole or (at | other_at) & mask != 0, 0
        count = append(contents, work.result, count, step, node, at)
        size, left_used, right_used = size - step, left_used + step, right_used + step
        if left_used == one.size:
            left, left_used = left + 1, 0
        if right_used == other.size:
            right, right_used = right + 1, 0


@inline
def _move(contents: Contents, work: Workspace, inputs: Inputs, task: int) -> None:
    row, first = inputs.rows[task], inputs.starts[task - inputs.first_task]
    dst, src = inputs.accesses[first], inputs.accesses[first + 1]
    if not is_reduce(row.kind) and not inputs.history and not inputs.steps[task].marks & Mark.CORRUPT:
        gather(contents, src.first, src.end, work.result)
    else:
        left, right = src, dst
        if is_reduce(row.kind):
            left, right = inputs.accesses[first + 2] if row.options & Option.TWO_SOURCES else dst, src
        gather(contents, left.first, left.end, work.left)
        gather(contents, right.first, right.end, work.right)
        _combine(contents, work, inputs, task, row.amount)
    scatter(contents, dst.first, dst.end, work.result)


@apart
def _divide(contents: Contents, work: Workspace, inputs: Inputs, task: int) -> None:
    row = inputs.rows[task]
    if row.src == 1 or not row.amount:
        return
    access, element = inputs.accesses[inputs.starts[task - inputs.first_task]], inputs.constants[row.ref, 1]
    mask = contents.item_bytes[element] - 1
    for place in range(gather(contents, access.first, access.end, work.result)):
        piece = work.result[place]
        operand = contents.nodes[original(contents, piece.node)]
        if operand.made != Made.CONSTANT or not operand.right & ALL_ZERO:  # zeros stay zeros
            piece.node = new_node(contents, Made.DIVIDE, task, piece.node, piece.at, row.src, element)
            contents.nodes[piece.node].torn, piece.at = (piece.at | piece.size) & mask != 0, 0
    scatter(contents, access.first, access.end, work.result)


@inline
def _write_new_value(contents: Contents, inputs: Inputs, task: int) -> None:
    """Any other task that writes."""
    row = inputs.rows[task]
    made = Made.COMPUTED if row.kind == Kind.COMPUTE else Made.POISON if row.kind == Kind.FREE else Made.CONSTANT
    for number in range(inputs.starts[task - inputs.first_task], inputs.starts[task - inputs.first_task + 1]):
        access = inputs.accesses[number]
        if access.mode != Mode.READ:
            ops = element = 0
            if row.kind == Kind.MEMSET or row.kind == Kind.FILL:
                ops, element = inputs.constants[row.ref, 0], inputs.constants[row.ref, 1]
            label(contents, access.first, access.end, new_node(contents, made, task, NONE, 0, ops, element))


@inline
def _begin(contents: Contents, inputs: Inputs, task: int, number: int) -> None:
    member = inputs.members[number]
    if inputs.purpose == Purpose.EXPECTS_ACROSS_GROUPS and not member.borrowed:
        return
    if member.borrowed:
        label(contents, member.output[0], member.output[1], POISON_NODE)
        label(contents, member.scratch[0], member.scratch[1], POISON_NODE)
    node, last_before = NONE, NONE
    for cell in range(member.input[0], member.input[1]):
        # Operations of a program may read one buffer at the same time. It must go on being the input of each.
        piece, before = contents.pieces[contents.cells[cell].first], NONE
        untouched = contents.cells[cell].count == 1 and piece.at == contents.edges[cell]
        if not member.borrowed and untouched and contents.nodes[piece.node].made == Made.INPUT:
            before = piece.node
        if node == NONE or before != last_before:
            node, last_before = new_node(contents, Made.INPUT, task, before, 0, number, 0), before
        label(contents, cell, cell + 1, node)


@kernel
def follow(contents: Contents, work: Workspace, inputs: Inputs) -> None:
    counts = contents.counts[0]
    new_node(contents, Made.POISON, NONE, NONE, 0, NONE, 0)
    new_node(contents, Made.CONSTANT, NONE, NONE, 0, ALL_ZERO, NONE)
    counts.pieces = len(contents.cells)
    for cell in range(len(contents.cells)):
        contents.cells[cell].first, contents.cells[cell].room = cell, 1
        label(contents, cell, cell + 1, ZERO_NODE if inputs.zeroed[region_of(contents.edges[cell])] else POISON_NODE)
    for place in range(len(inputs.order)):
        prefetch_task(inputs.rows, inputs.steps, inputs.order, place)
        task = inputs.order[place]
        row = inputs.rows[task]
        if is_on_notify(row.kind) or inputs.steps[task].outcome != Outcome.DONE:
            continue
        if counts.full:
            return
        if is_move(row.kind):
            if row.amount:
                _move(contents, work, inputs, task)
        elif row.kind == Kind.DIVIDE:
            _divide(contents, work, inputs, task)
        elif row.kind == Kind.BEGIN:
            _begin(contents, inputs, task, row.ref - inputs.first_member)
        elif row.kind == Kind.EXPECT and inputs.purpose != Purpose.LAUNCHES:
            keep_pieces(contents, work, inputs, task)
        elif row.kind == Kind.END and row.ref >= inputs.first_member and inputs.purpose == Purpose.LAUNCHES:
            number = row.ref - inputs.first_member
            member = inputs.members[number]
            # The parts that all ranks share, this rank's own, then its input: through one call, to compile it once.
            for turn in range(3 if member.keeps_input else 2):
                is_input, parts = turn == 2, member.own if turn else member.shared
                if is_input or parts[0] < parts[1]:
                    judge_buffer(
                        contents, work, inputs, number, member.input if is_input else member.output, parts, is_input
                    )
        else:
            _write_new_value(contents, inputs, task)
