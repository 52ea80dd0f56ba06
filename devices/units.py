"""Sizes, times and truth values, as people write and read them."""

import re

from .errors import UsageError

MAX_SIZE_BYTES = 2**63 - 1
BYTES_PER_US_AT_1_GBPS = 1000
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_PREFIXES = "KMGT"
_SIZE = re.compile(r"(\d+(?:_\d+)*)(?:\.(\d+))?\s*(?:([KMGT])I?)?B?", re.ASCII | re.IGNORECASE)


def parse_size(size: str | int) -> int:
    """Bytes from 1024, "1_000", "4K", "1.5M", "1g" or "16MiB". K, M, G and T are always powers of 1024."""
    text = str(size).strip()
    match = _SIZE.fullmatch(text) if len(text) <= 40 else None
    if match is None:
        raise UsageError(f"{text[:40]!r} is not a size; write a number of bytes from 0 up, like 4096, 4K or 16MiB")
    whole, decimals, prefix = match.groups("")
    unit = 1024 ** (_PREFIXES.index(prefix.upper()) + 1) if prefix else 1
    size_bytes, rest = divmod(int(whole + decimals) * unit, int("1" + "0" * len(decimals)))
    if rest:
        raise UsageError(f"size {text} is not a whole number of bytes; the nearest below is {size_bytes}")
    if size_bytes > MAX_SIZE_BYTES:
        raise UsageError(f"size {text} is too large; sizes are below 2^63 bytes")
    return int(size_bytes)


def format_size(size_bytes: int) -> str:
    """A size for people, to four figures: "512 B", "1.5 KiB", "16 MiB"."""
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, len(_PREFIXES))
    if power == 0:
        return f"{size_bytes} B"
    return f"{_four_figures(size_bytes / 1024**power)} {_PREFIXES[power - 1]}iB"


def format_us(time_us: float) -> str:
    """A time for people, to four figures: "0.02 µs", "1.25 ms", "1836 s"."""
    for unit, unit_us in (("s", 1e6), ("ms", 1e3)):
        if abs(time_us) >= unit_us:
            return f"{_four_figures(time_us / unit_us)} {unit}"
    return f"{_four_figures(time_us)} µs"


def _four_figures(number: float) -> str:
    return f"{number:.4g}" if abs(number) < 1000 else f"{number:.0f}"
