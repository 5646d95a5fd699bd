"""Reads a stopped broker's records, as frame.rs and entry.rs in broker/log/src lay them out."""

import struct
from collections.abc import Iterator
from pathlib import Path

from harness import batches
from harness.batches import Record

_ENVELOPE = struct.Struct("<IIB")
_INDEX_AND_TERM_BYTES = 16
_RECORDS, _BATCH_AT = b"\3", 10


def _bodies(segment: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(segment):
        start = at + _ENVELOPE.size + _INDEX_AND_TERM_BYTES
        at = start + _ENVELOPE.unpack_from(segment, at)[1]
        # The index of a sealed segment has a shorter header, and so seems to run past the end.
        if at <= len(segment):
            yield segment[start:at]


def records(log: Path) -> list[Record]:
    return [
        record
        for segment in sorted(log.glob("*.segment"))
        for body in _bodies(segment.read_bytes())
        if body.startswith(_RECORDS)
        for record in batches.records_in(body[_BATCH_AT:])
    ]
