"""Kafka's wire format, driven by the message specifications inside the kafka-clients jar.

It shares nothing with the broker's codec. Messages are dicts under the specifications' field
names. Encoding fills in defaults and leaves out fields that the version lacks. Decoding is
strict: a null where none is allowed, or a byte too many, is an error.
"""

import functools
import json
import re
import struct
import uuid
import zipfile
from dataclasses import dataclass
from typing import Any

from harness import paths

Message = dict[str, Any]
Spec = dict[str, Any]

NUMBERS = {
    "bool": struct.Struct(">?"),
    "int8": struct.Struct(">b"),
    "int16": struct.Struct(">h"),
    "uint16": struct.Struct(">H"),
    "int32": struct.Struct(">i"),
    "int64": struct.Struct(">q"),
    "float64": struct.Struct(">d"),
}
NO_UUID = uuid.UUID(int=0)


class Malformed(Exception):
    """The bytes are not what the specification describes."""


@functools.cache
def _jar() -> zipfile.ZipFile:
    return zipfile.ZipFile(paths.installed(paths.KAFKA_JARS / "kafka-clients-4.4.0.jar"))


@functools.cache
def spec(name: str) -> Spec:
    """The specification of a message such as `FetchRequest`."""
    text = _jar().read(f"common/message/{name}.json").decode()
    parsed: Spec = json.loads(re.sub(r"(?m)^\s*//.*$", "", text))
    return parsed


@functools.cache
def api_keys() -> dict[str, int]:
    """Every API's key, by a name such as `Fetch`."""
    names = re.findall(r"common/message/(\w+)Request\.json", " ".join(_jar().namelist()))
    return {name: spec(f"{name}Request")["apiKey"] for name in names}


@functools.cache
def versions(text: str) -> range:
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return range(int(text[:-1]), 2**15)
    low, _, high = text.partition("-")
    return range(int(low), int(high or low) + 1)


def is_flexible(name: str, version: int) -> bool:
    return version in versions(spec(name)["flexibleVersions"])


def encode(name: str, version: int, message: Message) -> bytes:
    return _Layout(spec(name), version).write_struct(spec(name)["fields"], message)


def decode(name: str, version: int, reader: "Reader") -> Message:
    return _Layout(spec(name), version).read_struct(spec(name)["fields"], reader)


def uvarint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


@dataclass
class Reader:
    data: bytes
    position: int = 0

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise Malformed(f"{size} bytes wanted at {self.position}, {self.left} left")
        self.position += size
        return self.data[self.position - size : self.position]

    def number(self, kind: str) -> Any:
        return NUMBERS[kind].unpack(self.take(NUMBERS[kind].size))[0]

    def uvarint(self) -> int:
        value = shift = 0
        while True:
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7

    def finish(self) -> None:
        if self.left:
            raise Malformed(f"{self.left} surplus bytes")


@dataclass
class _Layout:
    """One version of one message."""

    message: Spec
    version: int

    def _holds(self, item: Spec, key: str) -> bool:
        return self.version in versions(item.get(key, "none"))

    def _compact(self, field: Spec) -> bool:
        return self._holds(
            field if "flexibleVersions" in field else self.message, "flexibleVersions"
        )

    def _members(self, field: Spec, kind: str) -> list[Spec]:
        common = (each for each in self.message.get("commonStructs", []) if each["name"] == kind)
        members: list[Spec] = (field if "fields" in field else next(common))["fields"]
        return members

    def _split(self, fields: list[Spec]) -> tuple[list[Spec], dict[int, Spec]]:
        present = [field for field in fields if self._holds(field, "versions")]
        tagged = {int(f["tag"]): f for f in present if self._holds(f, "taggedVersions")}
        return [f for f in present if not self._holds(f, "taggedVersions")], tagged

    def _default(self, field: Spec) -> Any:
        kind, text = field["type"], str(field.get("default", "")).lower()
        if text == "null" and self._holds(field, "nullableVersions"):
            return None
        if kind == "bool":
            return text == "true"
        if kind in NUMBERS:
            return int(text or "0", 0)
        if kind.startswith("[]"):
            return []
        empty = {"string": "", "bytes": b"", "records": b"", "uuid": NO_UUID}
        if kind in empty:
            return empty[kind]
        members = self._members(field, kind)
        return {f["name"]: self._default(f) for f in members if self._holds(f, "versions")}

    def write_struct(self, fields: list[Spec], value: Message) -> bytes:
        if unknown := value.keys() - {field["name"] for field in fields}:
            raise KeyError(f"{self.message['name']} has no {sorted(unknown)} here")
        plain, tagged = self._split(fields)
        out = b"".join(
            self._write(f, f["type"], value[f["name"]] if f["name"] in value else self._default(f))
            for f in plain
        )
        if self._holds(self.message, "flexibleVersions"):
            given = [(tag, f) for tag, f in sorted(tagged.items()) if f["name"] in value]
            out += uvarint(len(given))
            for tag, field in given:
                data = self._write(field, field["type"], value[field["name"]])
                out += uvarint(tag) + uvarint(len(data)) + data
        return out

    def _write(self, field: Spec, kind: str, value: Any) -> bytes:
        if kind in NUMBERS:
            return NUMBERS[kind].pack(value)
        if kind == "uuid":
            return bytes(value.bytes)
        if kind.startswith("[]"):
            body = b"".join(self._write(field, kind[2:], item) for item in value or [])
        elif kind == "string":
            value = None if value is None else value.encode()
            body = value
        elif kind in ("bytes", "records"):
            body = value
        elif value is None:
            return b"\xff"
        else:
            nullable = kind == field["type"] and self._holds(field, "nullableVersions")
            return b"\x01" * nullable + self.write_struct(self._members(field, kind), value)
        length = -1 if value is None else len(value)
        if self._compact(field):
            return uvarint(length + 1) + (body or b"")
        return NUMBERS["int16" if kind == "string" else "int32"].pack(length) + (body or b"")

    def read_struct(self, fields: list[Spec], reader: Reader) -> Message:
        plain, tagged = self._split(fields)
        value = {field["name"]: self._read(field, field["type"], reader) for field in plain}
        value |= {field["name"]: self._default(field) for field in tagged.values()}
        if self._holds(self.message, "flexibleVersions"):
            for _ in range(reader.uvarint()):
                tag = reader.uvarint()
                data = Reader(reader.take(reader.uvarint()))
                if tag not in tagged:
                    raise Malformed(f"{self.message['name']} v{self.version} has no tag {tag}")
                value[tagged[tag]["name"]] = self._read(tagged[tag], tagged[tag]["type"], data)
                data.finish()
        return value

    def _read(self, field: Spec, kind: str, reader: Reader) -> Any:
        if kind in NUMBERS:
            return reader.number(kind)
        if kind == "uuid":
            return uuid.UUID(bytes=reader.take(16))
        nullable = kind == field["type"] and self._holds(field, "nullableVersions")
        if not kind.startswith("[]") and kind not in ("string", "bytes", "records"):
            if nullable and reader.number("int8") < 0:
                return None
            return self.read_struct(self._members(field, kind), reader)
        if self._compact(field):
            length = reader.uvarint() - 1
        else:
            length = reader.number("int16" if kind == "string" else "int32")
        if length < 0:
            if not nullable:
                raise Malformed(f"{self.message['name']} v{self.version}: {field['name']} is null")
            return None
        if kind.startswith("[]"):
            return [self._read(field, kind[2:], reader) for _ in range(length)]
        return reader.take(length).decode() if kind == "string" else reader.take(length)
