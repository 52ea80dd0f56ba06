"""Puts a block's actions on streams, so that they are ordered only as far as its threads are.

Nothing but a `Sync` orders one thread with another. Where that cannot matter, which is nearly everywhere, one stream
stands for the whole block. Elsewhere the threads that make requests get streams of their own, and so do moves that
hand the same bytes to different threads.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ....devices.errors import Unsupported
from .actions import Action, Move, Request, Span, Sync, Verb

#: The stream that stands for all the threads that have none of their own.
BLOCK = ""
#: Their pairs are listed. Only a pipeline with no sync in it comes near this.
_MOST_OVERLAPS = 256


class Step(NamedTuple):
    #: What its stream is called within the block.
    part: str
    action: Action


class Order(NamedTuple):
    """What the stream `then` is given next follows all that the stream `first` has."""

    site: int
    first: str
    then: str


#: By GPU and buffer: where input and output start in the one allocation of a plan that works in place.
Starts = Mapping[tuple[int, str], int]


def arranged(actions: Iterable[Action], threads: int, starts: Starts) -> Iterator[Step | Order]:
    between: list[Move | Request] = []
    for action in actions:
        if isinstance(action, Sync):
            yield from _between_syncs(between, threads, starts)
            yield Step(BLOCK, action)
            between = []
        else:
            between.append(action)
    yield from _between_syncs(between, threads, starts)


def _between_syncs(actions: Sequence[Move | Request], threads: int, starts: Starts) -> list[Step | Order]:
    if not actions:
        return []
    steps = [Step(BLOCK, each) for each in actions] if _can_share_a_stream(actions) else list(_by_thread(actions))
    apart = _moves_apart(steps, threads, starts)
    parts = {step.part: step.action.site for step in apart if isinstance(step, Step) and step.part != BLOCK}
    forks = [Order(site, BLOCK, part) for part, site in parts.items()]
    return [*forks, *apart, *(Order(site, part, BLOCK) for part, site in parts.items())]


def _blocks(action: Move | Request) -> bool:
    return isinstance(action, Request) and action.verb in (Verb.WAIT, Verb.FLUSH)


def _can_share_a_stream(actions: Sequence[Move | Request]) -> bool:
    """Nobody learns anything from a signal or put that comes first, and nobody is told of a wait that comes last."""
    rest = itertools.dropwhile(lambda each: isinstance(each, Request) and not _blocks(each), actions)
    middle = itertools.dropwhile(_blocks, reversed(list(rest)))
    return len({each.thread if isinstance(each, Request) else None for each in middle}) <= 1


def _by_thread(actions: Sequence[Move | Request]) -> Iterator[Step]:
    """A thread that makes requests also has its share of each move, for which its first bytes stand."""
    threads = 1 + max(each.thread for each in actions if isinstance(each, Request))
    for action in actions:
        if isinstance(action, Request):
            yield Step(f"thread {action.thread}", action)
            continue
        size, width = action.sources[0].size, action.width_bytes
        for thread, start in enumerate(range(0, min(size, (threads + 1) * width), width)):
            part, stop = (f"thread {thread}", min(start + width, size)) if thread < threads else (BLOCK, size)
            sources, results = (tuple(each.part(start, stop) for each in spans) for spans in action[1:3])
            yield Step(part, action._replace(sources=sources, results=results))


class _Access(NamedTuple):
    memory: tuple[int, str]
    start: int
    end: int
    step: int
    writes: bool
    packets: bool
    width_bytes: int


def _accesses(steps: Sequence[Step], starts: Starts) -> Iterator[_Access]:
    def access(span: Span, step: int, move: Move, writes: bool) -> _Access:
        shift = starts.get(span[:2], 0)
        memory = (span.gpu, "") if span[:2] in starts else span[:2]
        return _Access(memory, span.offset + shift, span.end + shift, step, writes, span.packets, move.width_bytes)

    for step, (part, move) in enumerate(steps):
        if part == BLOCK and isinstance(move, Move):
            yield from (access(span, step, move, False) for span in move.sources)
            yield from (access(span, step, move, True) for span in move.results)


def _conflicts(steps: Sequence[Step], threads: int, starts: Starts) -> Iterator[tuple[int, int, bool]]:
    """Two moves that share bytes, of which one writes; and whether each of those bytes is one thread's in both."""
    open_: list[_Access] = []
    for one in sorted(_accesses(steps, starts)):
        open_ = [other for other in open_ if other.memory == one.memory and other.end > one.start]
        if len(open_) > _MOST_OVERLAPS:
            raise Unsupported(f"a block uses the same bytes more than {_MOST_OVERLAPS} times with no nop; add one")
        for other in open_:
            if other.step != one.step and (one.writes or other.writes):
                in_step = (one.start - other.start) % (threads * one.width_bytes) == 0
                alike = (one.width_bytes, one.packets) == (other.width_bytes, other.packets)
                # Packets need no order: whoever reads them waits for them.
                is_safe = alike and (in_step or one.packets)
                yield min(one.step, other.step), max(one.step, other.step), is_safe
        open_.append(one)


def _moves_apart(steps: Sequence[Step], threads: int, starts: Starts) -> Sequence[Step | Order]:
    """If some thread needs another's bytes, each move follows only those whose bytes stay with their threads."""
    conflicts = list(_conflicts(steps, threads, starts)) if len(steps) > 1 else []
    unsafe = {(early, late) for early, late, is_safe in conflicts if not is_safe}
    if not unsafe:
        return steps
    earlier: dict[int, set[int]] = {}
    for early, late, _ in conflicts:
        if (early, late) not in unsafe:
            earlier.setdefault(late, set()).add(early)
    apart: list[Step | Order] = []
    for place, step in enumerate(steps):
        if step.part == BLOCK and isinstance(step.action, Move):
            step = Step(f"step {place}", step.action)
            apart += [Order(step.action.site, f"step {early}", step.part) for early in sorted(earlier.get(place, ()))]
        apart.append(step)
    return apart
