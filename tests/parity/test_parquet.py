"""The Parquet reader gives what pyarrow reads, on tables of random shapes that are written in every way it can."""

import datetime
import decimal
import json
import random
import struct
import subprocess
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

DRIVER = Path(__file__).parents[2] / "build/tests/parquet-driver"
EPOCH = datetime.datetime(1970, 1, 1)


def text(pick):
    start = pick.choice(["", "a common start, ", "a common stop"])
    return start + "".join(pick.choices('ab "\\\n\0é語😀', k=pick.choice([0, 1, 3, 40, 300])))


def integer(bits, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return lambda pick: pick.choice([low, high, pick.randrange(4), pick.randint(low, high)])


def real(code):
    return lambda pick: struct.unpack(code, struct.pack(code, pick.choice([0.0, 3.0, 1e-7, pick.gauss(0, 100)])))[0]


def fixed_point(digits, scale):
    return lambda pick: decimal.Decimal(f"{pick.randrange(1 - 10**digits, 10**digits)}e-{scale}")


def moment(pick):
    return EPOCH + datetime.timedelta(milliseconds=pick.randrange(-(10**12), 10**12))


LEAVES = {
    pa.string(): text,
    pa.large_string(): text,
    pa.binary(): lambda pick: text(pick).encode(),
    pa.bool_(): lambda pick: pick.random() < 0.5,
    pa.int8(): integer(8),
    pa.int32(): integer(32),
    pa.int64(): integer(64),
    pa.uint32(): integer(32, signed=False),
    pa.uint64(): integer(64, signed=False),
    pa.float16(): real("e"),
    pa.float32(): real("f"),
    pa.float64(): real("d"),
    pa.decimal128(7, 2): fixed_point(7, 2),
    pa.decimal128(14, 0): fixed_point(14, 0),
    pa.date32(): lambda pick: moment(pick).date(),
    pa.time64("us"): lambda pick: moment(pick).time(),
    pa.timestamp("ms"): moment,
    pa.timestamp("us", "UTC"): lambda pick: moment(pick).replace(tzinfo=datetime.timezone.utc),
}


def random_field(pick, name, depth):
    kind = pick.choice(["leaf", "list", "struct", "map"]) if depth else "leaf"
    if kind == "list":
        shape = pick.choice([pa.list_, pa.large_list])(random_field(pick, "item", depth - 1))
    elif kind == "struct":
        shape = pa.struct([random_field(pick, f"m{index}", depth - 1) for index in range(pick.randint(1, 3))])
    elif kind == "map":
        shape = pa.map_(pa.string(), random_field(pick, "value", depth - 1))
    else:
        shape = pick.choice(list(LEAVES))
    return pa.field(name, shape, nullable=kind != "leaf" or pick.random() < 0.7)


def random_value(pick, field):
    shape, count = field.type, pick.choice([0, 1, 2, 5])
    if field.nullable and pick.random() < 0.2:
        return None
    if pa.types.is_map(shape):
        return [(f"k{index}", random_value(pick, shape.item_field)) for index in range(count)]
    if pa.types.is_struct(shape):
        return {member.name: random_value(pick, member) for member in shape}
    if pa.types.is_nested(shape):
        return [random_value(pick, shape.value_field) for _ in range(count)]
    return LEAVES[shape](pick)


def random_table(pick, fields, count):
    rows = [{field.name: random_value(pick, field) for field in fields} for _ in range(count)]
    return pa.Table.from_pylist(rows, pa.schema(fields))


def as_json(value, shape):
    """A struct loses its null members, which are padding. Nothing else does."""
    if value is None:
        return None
    if pa.types.is_map(shape):
        return {key: as_json(item, shape.item_type) for key, item in value}
    if pa.types.is_struct(shape):
        return {key: as_json(item, shape.field(key).type) for key, item in value.items() if item is not None}
    if pa.types.is_nested(shape):
        return [as_json(item, shape.value_type) for item in value]
    plain = {bytes: bytes.decode, decimal.Decimal: float}.get(type(value), lambda same: same)
    return value.isoformat() if hasattr(value, "isoformat") else plain(value)


def ours(path, *unread):
    done = subprocess.run([DRIVER, path, *unread], capture_output=True, timeout=60)
    assert done.returncode in (0, 1)
    return done.stderr.decode() if done.returncode else [json.loads(row) for row in done.stdout.split(b"\0")[:-1]]


def assert_read_alike(path):
    table = pq.read_table(path)
    rows = [{each.name: as_json(row[each.name], each.type) for each in table.schema} for row in table.to_pylist()]
    assert ours(path) == rows


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4"])
def test_random_tables(tmp_path, codec, version):
    for seed in range(15):
        pick = random.Random(f"{codec} {version} {seed}")
        table = random_table(
            pick, [random_field(pick, f"c{index}", index) for index in range(5)], pick.choice([1, 150])
        )
        pq.write_table(
            table,
            tmp_path / f"{seed}.parquet",
            compression=codec,
            data_page_version=version,
            use_dictionary=pick.random() < 0.5,
            dictionary_pagesize_limit=pick.choice([200, 2**20]),  # a full dictionary gives way to plain pages
            data_page_size=pick.choice([100, 2**20]),
            write_batch_size=pick.choice([7, 1024]),
            row_group_size=pick.choice([40, 1000]),
            write_page_checksum=pick.random() < 0.5,
            write_page_index=pick.random() < 0.5,
            store_decimal_as_integer=pick.random() < 0.5,
            use_compliant_nested_type=pick.random() < 0.5,
        )
        assert_read_alike(tmp_path / f"{seed}.parquet")


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("encoding", "shapes"),
    [
        ("DELTA_BINARY_PACKED", [pa.int32(), pa.int64(), pa.uint64()]),
        ("DELTA_LENGTH_BYTE_ARRAY", [pa.string()]),
        ("DELTA_BYTE_ARRAY", [pa.string(), pa.decimal128(7, 2)]),
        ("BYTE_STREAM_SPLIT", [pa.float16(), pa.float32(), pa.float64(), pa.int64()]),
        ("RLE", [pa.bool_()]),
    ],
)
def test_encodings(tmp_path, encoding, shapes, version):
    path = tmp_path / "rows.parquet"
    fields = [pa.field(f"{each} {index}", each) for one in shapes for index, each in enumerate([one, pa.list_(one)])]
    for count in [1, 2, 33, 129, 3000]:
        table = random_table(random.Random(count), fields, count)
        options = {"use_dictionary": False, "column_encoding": encoding, "data_page_version": version}
        pq.write_table(table, path, data_page_size=5000, **options)
        assert all(encoding in pq.read_metadata(path).row_group(0).column(i).encodings for i in range(len(fields)))
        assert_read_alike(path)


def test_old_timestamps_empty_tables_and_columns_of_nulls(tmp_path):
    path = tmp_path / "rows.parquet"
    table = random_table(random.Random(0), [pa.field("at", pa.timestamp("ms"))], 50)
    for each in [table.slice(0, 0), table, pa.table({"nothing": [None, None], "lists": [[], [None]]})]:
        pq.write_table(each, path, use_deprecated_int96_timestamps=True)
        assert_read_alike(path)


def test_json_and_uuid_columns(tmp_path):
    name = uuid.UUID(int=2**127 + 12345)
    table = pa.table({"tools": pa.array(['[{"a": null}]'], pa.json_()), "id": pa.array([name.bytes], pa.uuid())})
    pq.write_table(table, tmp_path / "rows.parquet")
    assert ours(tmp_path / "rows.parquet") == [{"tools": [{"a": None}], "id": str(name)}]


def test_what_cannot_be_read_is_named_unless_its_column_is_not_wanted(tmp_path):
    path, table = tmp_path / "rows.parquet", pa.table({"text": ["a"], "image": [{"bytes": b"\x89PNG"}]})
    pq.write_table(table, path)
    assert "image.bytes" in ours(path) and "not UTF-8" in ours(path)
    assert ours(path, "image") == [{"text": "a", "image": True}]
    pq.write_table(table, path, compression="brotli")
    assert "brotli" in ours(path).lower()


def test_damage_to_a_page_with_a_checksum_is_found(tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"text": ["sound"]}), path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"sound", b"round", 1))
    assert "checksum" in ours(path)
