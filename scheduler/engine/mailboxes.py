"""Python's side of `scheduler/mail.py`: lists the tasks that touch a mailbox, and cuts the cells."""

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from ..mail import MAIL_ACCESS, MAIL_CELL, Content, Mail, MailAccess, bits_of, first_access, write_cells
from ..state import Mark, Outcome, State
from ..table.addresses import region_of
from ..table.kinds import Kind, is_data_wait, is_move, is_reduce
from ..table.operands import repeated_bits
from ..table.records import Ints
from ..table.rows import NONE, Mode
from ..table.table import TaskTable

_PAST_ALL = 2**63 - 1


def no_mail() -> Mail:
    cells, accesses = np.zeros(2, MAIL_CELL), np.zeros(1, MAIL_ACCESS)
    cells["address"][1], cells["writer"], accesses["task"] = _PAST_ALL, NONE, _PAST_ALL
    return Mail(cells, accesses)


def without_tasks(mail: Mail) -> Mail:
    """The same contents, for a table whose tasks get new numbers."""
    cells = mail.cells.copy()
    cells["writer"] = NONE
    return Mail(cells, mail.accesses[-1:].copy())


def _accesses(table: TaskTable, first: int, end: int, regions: list[int]) -> NDArray[MailAccess]:
    """The writes and waits among some tasks, in some of the mailboxes' regions."""
    signals = np.full(len(table.regions), NONE)
    signals[regions] = [table.mailboxes[region].id for region in regions]
    rows, touches = table.rows, table.touches_from(first, end)
    new = rows[first:end]
    changes = (new["dst"] != new["src"]) | is_reduce(new["kind"])
    moves = first + np.flatnonzero(is_move(new["kind"]) & (new["amount"] > 0) & changes)
    touches = touches[(touches["mode"] != Mode.READ) | is_data_wait(rows["kind"][touches["task"]])]
    found = np.zeros(len(moves) + len(touches), MAIL_ACCESS)
    found["task"] = np.concatenate((moves, touches["task"]))
    found["address"] = np.concatenate((rows["dst"][moves], touches["address"]))
    found["end"] = found["address"] + np.concatenate((rows["amount"][moves], touches["size_bytes"]))
    found["signal"] = signals.take(region_of(found["address"]), mode="clip")
    found = found[found["signal"] != NONE]
    _fill_contents(table, found)
    return found


def _fill_contents(table: TaskTable, accesses: NDArray[MailAccess]) -> None:
    tasks, contents, bits, value_tasks = (accesses[name] for name in ("task", "content", "bits", "value_task"))
    rows = table.rows[tasks]
    contents[:], value_tasks[:] = Content.PAYLOAD, NONE
    waits, updates = rows["kind"] == Kind.WAIT_DATA, np.isin(rows["kind"], (Kind.STORE, Kind.ADD))
    contents[waits | updates], bits[waits], value_tasks[updates] = Content.CONSTANT, rows["dst"][waits], tasks[updates]
    for place in np.flatnonzero(np.isin(rows["kind"], (Kind.MEMSET, Kind.FILL))).tolist():
        if (constant := repeated_bits(table.actions[rows["ref"][place]].values)) is not None:
            contents[place], bits[place] = Content.CONSTANT, constant
    packets = np.flatnonzero(np.isin(rows["kind"], (Kind.WRITE_PACKETS, Kind.PUT_PACKETS, Kind.WAIT_PACKETS)))
    flags = [table.packet_flags[task] for task in tasks[packets].tolist()]
    contents[packets] = Content.PACKETS
    bits[packets], value_tasks[packets] = [flag.constant for flag in flags], [flag.task for flag in flags]


@kernel
def _write_again(mail: Mail, values: Ints, tasks: Ints, first_signal: int) -> None:
    for task in tasks:
        place = first_access(mail, task)
        while mail.accesses[place].task == task:
            if mail.accesses[place].signal >= first_signal:
                write_cells(mail, values, place)
            place += 1


def load_mail(table: TaskTable, state: State, first: int, first_signal: int) -> Mail:
    """Take in the tasks from `first` on, and the mailboxes from the signal `first_signal` on."""
    found = _accesses(table, first, len(table), list(table.mailboxes))
    new_regions = [region for region, mailbox in table.mailboxes.items() if mailbox.id >= first_signal]
    earlier = _accesses(table, 0, first if new_regions else 0, new_regions)
    found = np.concatenate((earlier, found))
    if not len(found):
        return state.mail
    writers = found["task"][~is_data_wait(state.rows["kind"][found["task"]])]
    state.steps["marks"][writers] |= np.uint16(Mark.DELIVERS)
    old, accesses = state.mail.cells, np.concatenate((state.mail.accesses, found))
    addresses = np.unique(np.concatenate((old["address"], found["address"], found["end"])))
    cells = old[old["address"].searchsorted(addresses, "right") - 1]
    cells["address"] = addresses
    mail = Mail(cells, accesses[np.argsort(accesses["task"], kind="stable")])
    # What was written to a window before anything waited on it still counts.
    steps = state.steps[tasks := np.unique(earlier["task"])]
    ran = (steps["outcome"] == Outcome.DONE) & (steps["marks"] & Mark.DROP == 0)
    if ran.any():
        _write_again(mail, state.values, tasks[ran][steps["position"][ran].argsort()], first_signal)
    return mail


@kernel
def _resolve(accesses: NDArray[MailAccess], values: Ints) -> None:
    for place in range(len(accesses)):
        accesses[place].bits = bits_of(accesses[place], values)


def resolved_accesses(state: State) -> NDArray[MailAccess]:
    """Every access to a mailbox, with the `bits` that it had in this run."""
    accesses = state.mail.accesses[:-1].copy()
    _resolve(accesses, state.values)
    return accesses
