"""Phrases that several checks use."""

import itertools
from collections.abc import Collection, Iterable

_MOST_RUNS = 8
MISSED_VALUE_HELP = "wait with at_least=, or make the next change wait for a signal that follows this wait"


def ranks_phrase(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-2, 5`."""
    ordered = sorted(set(ranks))
    runs = [[rank for _, rank in run] for _, run in itertools.groupby(enumerate(ordered), lambda at: at[1] - at[0])]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:_MOST_RUNS]]
    more = sum(map(len, runs[_MOST_RUNS:]))
    listed = ", ".join(words) + (f" and {more} more" if more else "")
    return f"ranks {listed}" if len(ordered) > 1 else f"rank {listed}"


def range_phrase(numbers: Collection[int]) -> str:
    """`4`, or `2 to 9`."""
    least, most = min(numbers), max(numbers)
    return str(least) if least == most else f"{least} to {most}"


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
