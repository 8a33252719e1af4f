"""Compressed datasets give the plain file's tokens, or an error: never some of its rows."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import zipfile

import pytest

from support.api import upload
from support.tiny import GPT2

HEADER = b"id;text\n"
ROWS = b"".join(f"{row};café {random.Random(row).randbytes(10).hex()}\n".encode() for row in range(20_000))
TABLE = HEADER + ROWS


def zstd(content):
    return subprocess.run(["zstd", "-c"], input=content, capture_output=True, check=True).stdout


def zipped(members, method=zipfile.ZIP_DEFLATED):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as writer:
        for name, content in members.items():
            writer.writestr(name, content)
    return archive.getvalue()


STREAMS = {"gz": gzip.compress, "zst": zstd, "xz": lzma.compress, "bz2": bz2.compress}
PACKERS = {
    **STREAMS,
    "zip": lambda content: zipped({"rows.csv": content}),
    "stored.zip": lambda content: zipped({"rows.csv": content}, zipfile.ZIP_STORED),
}


def submit(service, dataset):
    return service.submit(model={"config": GPT2}, tokenizer="bytes", train_dataset=dataset, dry_run=True)


def assert_reads_as_the_table(service, dataset):
    job = submit(service, dataset)
    plan, plain = job.wait()["plan"], submit(service, service.write("plain.csv", TABLE)).wait()["plan"]
    assert (plan["num_examples"], plan["hashes"]) == (20_000, plain["hashes"])
    assert not any("`format`" in event["message"] for event in job.events("notice"))  # a name told it


def refusal(service, name, content, **options):
    error = submit(service, {"path": service.write(name, content), **options}).wait("failed")["error"]
    assert error["code"] == "bad_dataset" and error["message"].startswith(name)
    return error["message"]


@pytest.mark.parametrize("ending", PACKERS)
def test_an_upload_may_be_compressed(service, ending):
    assert_reads_as_the_table(service, upload(service, PACKERS[ending](TABLE), f"rows.csv.{ending}")["id"])


@pytest.mark.parametrize("ending", STREAMS)
def test_streams_may_follow_one_another(service, ending):
    pack = STREAMS[ending]
    assert_reads_as_the_table(service, service.write(f"rows.csv.{ending}", pack(HEADER) + pack(ROWS)))


@pytest.mark.parametrize(
    "members",
    [
        {"rows.csv": TABLE, "__MACOSX/": b"", "__MACOSX/._rows.csv": b"\0\5\x16\7"},
        {"data/": b"", "data/.DS_Store": b"\0\0\0\1Bud1", "__MACOSX/data/._.DS_Store": b"\0", "data/rows.csv": TABLE},
        {"données/Thumbs.db": b"\0", "données/отзывы.CSV": TABLE},
    ],
    ids=["Finder's file", "Finder's folder", "Explorer's folder"],
)
def test_a_zip_archive_is_its_one_data_file(service, members):
    assert_reads_as_the_table(service, service.write("Archive.zip", zipped(members)))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"train.csv": TABLE, "test.csv": TABLE}, 'holds 2 files ("train.csv", "test.csv")'),
        ({"data/": b""}, "holds no data file"),
        ({"[Content_Types].xml": b"<a/>", "xl/workbook.xml": b"<a/>"}, "Excel workbook"),
        ({"rows.parquet": b"PAR1\x15\4\x15"}, "Parquet"),
    ],
)
def test_other_zip_archives_are_refused(service, members, cause):
    assert cause in refusal(service, "rows.zip", zipped(members))


@pytest.mark.parametrize("ending", PACKERS)
def test_a_file_that_is_cut_short_is_refused(service, ending):
    packed = PACKERS[ending](TABLE)
    for length in (10, 12, 100, len(packed) // 2, len(packed) - 1):
        assert "cut short" in refusal(service, f"rows.csv.{ending}", packed[:length]), length


@pytest.mark.parametrize("ending", PACKERS)
def test_a_damaged_file_is_refused(service, ending):
    packed = bytearray(PACKERS[ending](ROWS))
    packed[-1000] ^= 1
    message = refusal(service, f"rows.txt.{ending}", bytes(packed), format="text")
    assert "damaged" in message or ending == "bz2"  # whose garbled text comes long before its checksum


@pytest.mark.parametrize("ending", STREAMS)
def test_a_later_stream_that_is_cut_or_damaged_is_not_the_end(service, ending):
    first, second = STREAMS[ending](TABLE), STREAMS[ending](ROWS)
    for rest in (second[:3], second[:50], b"?" + second[1:]):
        assert "damaged" in refusal(service, f"rows.csv.{ending}", first + rest), rest[:9]


@pytest.mark.parametrize("ending", PACKERS)
def test_a_row_is_limited_however_small_it_is_packed(service, ending):
    assert "limit of 16 MiB" in refusal(service, f"rows.csv.{ending}", PACKERS[ending](b"text\n" + b"a" * (17 << 20)))


def test_a_file_that_unpacks_without_measure_is_refused(service):
    a_terabyte = lzma.compress(bz2.compress((b" " * 1023 + b"\n") * 1024) * (1 << 20), preset=0)
    assert "more than the limit of 2000 times its size" in refusal(service, "rows.txt.xz", lzma.compress(a_terabyte))


def test_only_padding_may_follow_gzip_data(service):
    assert_reads_as_the_table(service, service.write("rows.csv.gz", gzip.compress(TABLE) + b"\r\n\0\0"))
    assert "bytes follow the end" in refusal(service, "more.csv.gz", gzip.compress(TABLE) + b"7;another row\n")
