"""Record batches (magic 2), built and read without any Kafka client."""

import gzip
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import cramjam
import crc32c

from harness.codec import Malformed, Reader, uvarint

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
_XERIAL = b"\x82SNAPPY\x00"
# Base offset, length, leader epoch, magic and checksum; then the part that the checksum covers.
_FRONT = struct.Struct(">qiibI")
_CHECKED = struct.Struct(">hiqqqhii")


@dataclass(frozen=True)
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp: int | None = None
    """Now, unless given."""
    offset: int | None = None
    """When building, the offset delta: the record's position, unless given."""


@dataclass(frozen=True)
class Batch:
    base_offset: int
    last_offset: int
    leader_epoch: int
    attributes: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: list[Record]

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & 7]


def _varint(value: int) -> bytes:
    return uvarint(value << 1 ^ value >> 63)


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data


def _read_varint(reader: Reader) -> int:
    value = reader.uvarint()
    return value >> 1 ^ -(value & 1)


def _read_sized(reader: Reader) -> bytes | None:
    size = _read_varint(reader)
    return None if size < 0 else reader.take(size)


def _unsnappy(data: bytes) -> bytes:
    if not data.startswith(_XERIAL):
        return bytes(cramjam.snappy.decompress_raw(data))
    reader, out = Reader(data, 16), b""
    while reader.left:
        out += bytes(cramjam.snappy.decompress_raw(reader.take(reader.number("int32"))))
    return out


def _lz4(data: bytes) -> bytes:
    compressor = cramjam.lz4.Compressor(block_linked=False)  # Kafka reads no linked blocks.
    compressor.compress(data)
    return bytes(compressor.finish())


_Transform = Callable[[bytes], bytes]
_TRANSFORMS: dict[str, tuple[_Transform, _Transform]] = {
    "none": (bytes, bytes),
    "gzip": (gzip.compress, gzip.decompress),
    "snappy": (lambda data: bytes(cramjam.snappy.compress_raw(data)), _unsnappy),
    "lz4": (_lz4, lambda data: bytes(cramjam.lz4.decompress(data))),
    "zstd": (
        lambda data: bytes(cramjam.zstd.compress(data)),
        lambda data: bytes(cramjam.zstd.decompress(data)),
    ),
}


def build(
    records: Iterable[Record | bytes],
    *,
    codec: str = "none",
    producer_id: int = -1,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    attributes: int = 0,
    count: int | None = None,
    last_offset_delta: int | None = None,
) -> bytes:
    """One batch. `count` and `last_offset_delta` are there to contradict the records."""
    whole = [Record(each) if isinstance(each, bytes) else each for each in records]
    now = int(time.time() * 1000)
    times = [now if record.timestamp is None else record.timestamp for record in whole] or [now]
    parts = []
    for position, record in enumerate(whole):
        fields = [
            b"\0",
            _varint(times[position] - times[0]),
            _varint(position if record.offset is None else record.offset),
            _sized(record.key),
            _sized(record.value),
            _varint(len(record.headers)),
            *(_sized(name.encode()) + _sized(value) for name, value in record.headers),
        ]
        parts.append(_sized(b"".join(fields)))
    header = _CHECKED.pack(
        attributes | CODECS.index(codec),
        len(whole) - 1 if last_offset_delta is None else last_offset_delta,
        times[0],
        max(times),
        producer_id,
        producer_epoch,
        base_sequence,
        len(whole) if count is None else count,
    )
    checked = header + _TRANSFORMS[codec][0](b"".join(parts))
    return _FRONT.pack(0, len(checked) + 9, -1, 2, crc32c.crc32c(checked)) + checked


def parse(data: bytes) -> list[Batch]:
    """The whole batches in a fetch's bytes, checksums verified. Kafka may cut the last short."""
    reader, found = Reader(data), []
    while reader.left >= _FRONT.size:
        base, length, leader_epoch, magic, checksum = _FRONT.unpack(reader.take(_FRONT.size))
        if reader.left < length - 9:
            break
        checked = reader.take(length - 9)
        if magic != 2 or crc32c.crc32c(checked) != checksum:
            raise Malformed(f"the batch at offset {base} has a bad magic or checksum")
        attributes, last_delta, first_time, max_time, *producer, count = _CHECKED.unpack_from(
            checked
        )
        body = Reader(_TRANSFORMS[CODECS[attributes & 7]][1](checked[_CHECKED.size :]))
        fixed_time = max_time if attributes & LOG_APPEND_TIME else None
        contents = [_read_record(body, base, first_time, fixed_time) for _ in range(count)]
        body.finish()
        producer_id, epoch, sequence = producer
        last = base + last_delta
        found.append(
            Batch(
                base,
                last,
                leader_epoch,
                attributes,
                max_time,
                producer_id,
                epoch,
                sequence,
                contents,
            )
        )
    return found


def records_in(data: bytes) -> list[Record]:
    return [record for batch in parse(data) for record in batch.records]


def _read_record(body: Reader, base: int, first_time: int, fixed_time: int | None) -> Record:
    reader = Reader(body.take(_read_varint(body)), 1)
    timestamp = first_time + _read_varint(reader)
    offset = base + _read_varint(reader)
    key, value = _read_sized(reader), _read_sized(reader)
    headers = tuple(
        ((_read_sized(reader) or b"").decode(), _read_sized(reader))
        for _ in range(_read_varint(reader))
    )
    reader.finish()
    return Record(value, key, headers, timestamp if fixed_time is None else fixed_time, offset)
