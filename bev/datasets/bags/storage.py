"""Where each message lies in a bag's files, so that any one can be read alone.

rosbags reads a bag in order, and each message whole. Pairing cameras needs only the stamp at the
start of each image, and training needs single images, in any order and in any process.
"""

import bz2
import os
import struct
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import apsw
import lz4.frame
from rosbags import rosbag1, rosbag2
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_uint32
from rosbags.rosbag2.storage_mcap import zstd  # type: ignore[attr-defined]
from rosbags.serde import SerdeError

from bev.errors import InputError, notice

WHOLE = 1 << 32  # bytes: more than any message has

_OPENERS: dict[str, Any] = {"bz2": bz2.open, "lz4": lz4.frame.open, "zstd": zstd.open}
_UNPACKERS: dict[str, Any] = {
    "bz2": bz2.decompress,
    "lz4": lz4.frame.decompress,
    "zstd": zstd.decompress,
}
_KEPT_CHUNKS = 4  # a frame's images lie in neighbouring chunks
_KEPT_DATABASES = 16
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_DAMAGE = (
    rosbag1.ReaderError,
    rosbag2.ReaderError,
    SerdeError,
    apsw.Error,
    zstd.ZstdError,
    struct.error,
    AssertionError,  # rosbags checks a ROS 1 index so
    EOFError,
    OSError,
    RuntimeError,  # lz4's
    UnicodeDecodeError,
)

# https://mcap.dev/spec
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_RECORD_START = struct.Struct("<BQ")  # opcode, length
_MESSAGE_START = struct.Struct("<H4xQ8x")  # channel, log time
_CHUNK_START = struct.Struct("<16xQ4x")  # unpacked size


class Channel(NamedTuple):
    """A topic, with its message type in ROS 2's spelling."""

    topic: str
    message_type: str
    is_ros1: bool

    @classmethod
    def of(cls, topic: str, message_type: str, is_ros1: bool) -> "Channel":
        names = message_type.split("/")
        return cls("/" + topic.lstrip("/"), f"{names[0]}/msg/{names[-1]}", is_ros1)


class File(NamedTuple):
    """The time of its last change keeps the caches from serving an older file of this name."""

    path: Path
    changed: int


class Chunk(NamedTuple):
    """A run of records, which may be compressed together."""

    file: File
    start: int
    size: int  # bytes in the file
    compression: str


class Span(NamedTuple):
    """The address of a message in a ROS 1 bag or an MCAP file."""

    chunk: Chunk
    offset: int
    size: int

    def read(self) -> bytes | memoryview:
        if self.chunk.compression:
            return memoryview(_unpacked(self.chunk))[self.offset : self.offset + self.size]
        return _read_at(self.chunk.file, self.chunk.start + self.offset, self.size)


class Row(NamedTuple):
    """The address of a message in a sqlite3 file."""

    file: File
    number: int

    def read(self) -> bytes:
        # A connection serves one thread of one process.
        database = _kept_database(self.file, os.getpid(), threading.get_ident())
        return _read_row(database, self.number, WHOLE)


class Stored(NamedTuple):
    """One message."""

    channel: Channel
    log_time: int  # nanoseconds, when the recorder got it
    address: Span | Row
    head: bytes | memoryview  # its first bytes, or all


def walk(path: Path, sizes: Mapping[str, int]) -> Iterator[Stored]:
    """The messages of the types in `sizes`, each with at least that many bytes, in file order."""
    walkers = {".bag": _walk_ros1, ".mcap": _walk_mcap, ".db3": _walk_sqlite}
    file = File(path.absolute(), path.stat().st_mtime_ns)
    for stored in walkers[path.suffix.lower()](file, sizes):
        is_packed = _is_packed(stored.channel, stored.head)
        yield stored._replace(head=read(stored.channel, stored.address)) if is_packed else stored


def read(channel: Channel, address: Span | Row) -> bytes | memoryview:
    """A whole serialised message."""
    content = address.read()
    return zstd.decompress(content) if _is_packed(channel, content) else content


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turn the many errors of a damaged file into one."""
    try:
        yield
    except _DAMAGE as error:
        raise InputError(
            f"cannot read this bag ({str(error).rstrip('.') or 'it is damaged'}); copy it again, "
            "or if its recording was cut off, run `rosbag reindex` or `mcap recover`"
        ) from None


def _is_packed(channel: Channel, content: bytes | memoryview) -> bool:
    """ROS 2 can compress each message by itself."""
    return not channel.is_ros1 and content[:4] == _ZSTD_MAGIC


def _read_at(file: File, start: int, size: int) -> bytes:
    with file.path.open("rb") as stream:
        stream.seek(start)
        return stream.read(size)


@lru_cache(_KEPT_CHUNKS)
def _unpacked(chunk: Chunk) -> bytes:
    return _UNPACKERS[chunk.compression](_read_at(chunk.file, chunk.start, chunk.size))


def _enter(stream: BinaryIO, chunk: Chunk) -> tuple[BinaryIO, int]:
    """A stream of the chunk's records, and where they start in it.

    It unpacks only as far as it is read, which spares a large image: that ends its chunk.
    """
    if not chunk.compression:
        return stream, chunk.start
    if chunk.compression not in _OPENERS:
        raise InputError(f"cannot unpack chunks of '{chunk.compression}'; record with zstd or lz4")
    stream.seek(chunk.start)
    return _OPENERS[chunk.compression](stream), 0


def _walk_ros1(file: File, sizes: Mapping[str, int]) -> Iterator[Stored]:
    compressions = {unpack: name for name, unpack in decompressors.items() if name != "none"}
    with rosbag1.Reader(file.path) as reader, file.path.open("rb") as stream:
        entries = defaultdict(list)
        for connection in reader.connections:
            channel = Channel.of(connection.topic, connection.msgtype, is_ros1=True)
            if channel.message_type in sizes:
                for entry in reader.indexes[connection.id]:
                    entries[entry.chunk_pos].append((entry.offset, entry.time, channel))
        for position in sorted(entries):
            size, start, unpack = reader.chunks[position]
            chunk = Chunk(file, start, size, compressions.get(unpack, ""))
            records, origin = _enter(stream, chunk)
            for offset, log_time, channel in sorted(entries[position]):
                records.seek(origin + offset)
                while Header.read(records).get_uint8("op") == RecordType.CONNECTION:
                    records.read(read_uint32(records))
                size = read_uint32(records)
                address = Span(chunk, records.tell() - origin, size)
                head = records.read(min(size, sizes[channel.message_type]))
                yield Stored(channel, log_time, address, head)


def _walk_mcap(file: File, sizes: Mapping[str, int]) -> Iterator[Stored]:
    """rosbags opens neither ROS 1 messages in MCAP nor a file that lacks its end."""
    types: dict[int, str] = {}
    channels: dict[int, Channel] = {}

    def walk_records(records: BinaryIO, origin: int, end: int, chunk: Chunk) -> Iterator[Stored]:
        offset = 0
        while offset + _RECORD_START.size <= end:
            records.seek(origin + offset)
            opcode, length = _RECORD_START.unpack(records.read(_RECORD_START.size))
            offset += _RECORD_START.size + length
            if opcode in (_DATA_END, _FOOTER) or offset > end:
                return
            if opcode == _MESSAGE:
                number, log_time = _MESSAGE_START.unpack(records.read(_MESSAGE_START.size))
                channel = channels.get(number)
                if channel and channel.message_type in sizes:
                    size = length - _MESSAGE_START.size
                    head = records.read(min(size, sizes[channel.message_type]))
                    yield Stored(channel, log_time, Span(chunk, offset - size, size), head)
            elif opcode == _SCHEMA:
                (number,) = struct.unpack("<H", records.read(2))
                types[number] = _read_string(records)
            elif opcode == _CHANNEL:
                number, schema = struct.unpack("<HH", records.read(4))
                topic = _read_string(records)
                encoding = _read_string(records)
                if encoding in ("ros1", "cdr"):
                    channels[number] = Channel.of(topic, types.get(schema, ""), encoding == "ros1")
            elif opcode == _CHUNK and not chunk.compression:
                (unpacked_size,) = _CHUNK_START.unpack(records.read(_CHUNK_START.size))
                compression = _read_string(records)
                (size,) = struct.unpack("<Q", records.read(8))
                inner = Chunk(file, records.tell(), size, compression)
                yield from walk_records(*_enter(records, inner), unpacked_size, inner)

    start = len(_MCAP_MAGIC)
    size = file.path.stat().st_size - start
    with file.path.open("rb") as stream:
        if stream.read(start) != _MCAP_MAGIC:
            raise InputError("not an MCAP file, or an empty one; copy it again")
        stream.seek(size)
        if stream.read() != _MCAP_MAGIC:
            notice(f"{file.path} is cut off; using the messages before the cut.")
        yield from walk_records(stream, start, size, Chunk(file, start, size, ""))


def _read_string(stream: BinaryIO) -> str:
    return stream.read(read_uint32(stream)).decode()


def _walk_sqlite(file: File, sizes: Mapping[str, int]) -> Iterator[Stored]:
    with closing(_open_database(file)) as database:
        topics = database.execute("SELECT id, name, type FROM topics")
        channels = {number: Channel.of(name, kind, is_ros1=False) for number, name, kind in topics}
        rows = database.execute("SELECT id, topic_id, timestamp FROM messages ORDER BY id")
        for row, topic, log_time in rows:
            channel = channels.get(topic)
            if channel and channel.message_type in sizes:
                head = _read_row(database, row, sizes[channel.message_type])
                yield Stored(channel, log_time, Row(file, row), head)


def _open_database(file: File) -> apsw.Connection:
    """Immutable, so that SQLite puts no journal or lock beside it."""
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return apsw.Connection(f"{file.path.as_uri()}?immutable=1", flags=flags)


@lru_cache(_KEPT_DATABASES)
def _kept_database(file: File, process: int, thread: int) -> apsw.Connection:
    return _open_database(file)


def _read_row(database: apsw.Connection, row: int, size: int) -> bytes:
    with closing(database.blob_open("main", "messages", "data", row, False)) as blob:
        return blob.read(min(size, blob.length()))
