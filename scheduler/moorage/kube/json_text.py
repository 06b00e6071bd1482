"""Reads all the JSON that an API server can send, and writes any text as JSON.

The server stores some things that msgspec refuses, even in a field that it only skips: half of a surrogate
pair, and values nested up to 10,000 deep. It also stores dates outside Python's years 1 to 9999, and writes
some empty lists as null. Text that fails to decode is repaired and tried again, so ordinary objects pay nothing.
"""

import asyncio
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)
MAX_DEPTH = 200
CHUNK_BYTES = 256 * 1024  # About 2 ms of scanning.

_HIGH, _LOW = rb"\\u[dD][89abAB]..", rb"\\u[dD][c-fC-F].."
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_ODD_DATE = re.compile(rb'(Time|Timestamp|timeAdded)":"(0000|-\d{4}|\d{5})-\d\d-\d\dT\d\d:\d\d:\d\dZ"')
_NOT_BACKSLASH = re.compile(rb"[^\\]|\Z")
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def decode(decoder: Callable[[Any], T], text: bytes | msgspec.Raw) -> T:
    """Raises one of UNDECODABLE if no repair helps."""
    try:
        return decoder(text)
    except UNDECODABLE:
        text = repaired(bytes(text))
    try:
        return decoder(text)
    except msgspec.ValidationError:
        return decoder(_without_nulls(text))


def encode(value: object) -> bytes:
    """Half of a surrogate pair, which a plugin's text may hold, becomes a question mark."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def repaired(text: bytes) -> bytes:
    """Broken characters become U+FFFD, as they do in Go, and an odd date becomes the nearest that Python has."""
    text = pruned(text).decode(errors="replace").encode()
    # Once escaped backslashes are spelt otherwise, each backslash that is left begins an escape.
    text = _LONE_SURROGATE.sub("\ufffd".encode(), text.replace(b"\\\\", b"\\u005c"))
    return _ODD_DATE.sub(_nearest_date, text)


def pruned(text: bytes) -> bytes:
    """The same JSON, with the arrays and objects at MAX_DEPTH emptied."""
    if text.count(b"{") + text.count(b"[") <= MAX_DEPTH:
        return text
    codes = np.frombuffer(text, np.uint8)
    return b"".join(
        codes[start : start + len(depths)][depths < MAX_DEPTH].tobytes() for start, _, depths in _scan(text)
    )


async def split_list(text: bytes) -> tuple[bytes, list[msgspec.Raw]]:
    """A list reply without its items, and the items. Nothing is decoded, and other tasks run meanwhile."""
    arrays: list[int] = []  # Where the array of items opens and closes.
    edges: list[int] = []  # Where each item does.
    for start, steps, depths in _scan(text):
        for offset in np.flatnonzero((steps != 0) & (depths <= 2)).tolist():
            if depths[offset] == 1 and text[start + offset] in b"[]":
                arrays.append(start + offset)
            elif depths[offset] == 2 and len(arrays) == 1:
                edges.append(start + offset)
        await asyncio.sleep(0)
    if len(arrays) != 2:
        return text, []
    view = memoryview(text)
    items = [msgspec.Raw(view[first : last + 1]) for first, last in zip(edges[::2], edges[1::2], strict=True)]
    return text[: arrays[0] + 1] + text[arrays[1] :], items


def _scan(text: bytes) -> Iterator[tuple[int, NDArray[np.int8], NDArray[np.int32]]]:
    """For each chunk, its start and two numbers for each of its bytes.

    The first is 1 for a bracket that opens, -1 for one that closes, and otherwise 0. The second is how many
    arrays and objects enclose the byte, where a bracket counts as outside its own.
    """
    start, depth, in_string = 0, 0, False
    while start < len(text):
        last = _NOT_BACKSLASH.search(text, start + CHUNK_BYTES)  # No chunk ends inside an escape.
        assert last is not None
        chunk = text[start : last.end()].replace(b"\\\\", b"__").replace(b'\\"', b"__")
        codes = np.frombuffer(chunk, np.uint8)
        quoted = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
        steps = _STEP.take(codes) * ~quoted
        after = depth + np.cumsum(steps, dtype=np.int32)
        yield start, steps, after - (steps == 1)
        start, depth, in_string = last.end(), int(after[-1]), bool(quoted[-1])


def _without_nulls(repaired_text: bytes) -> bytes:
    """To Go, a field that is null is one that was left out."""
    text = repaired_text.replace(b'\\"', b"\\u0022")  # Now each quote begins or ends a string.
    return re.sub(rb'"\w+":null,?', b"", re.sub(rb',"\w+":null', b"", text))


def _nearest_date(found: re.Match[bytes]) -> bytes:
    return b'%b":"%b-01-02T00:00:00Z"' % (found[1], b"9999" if int(found[2]) > 0 else b"0001")
