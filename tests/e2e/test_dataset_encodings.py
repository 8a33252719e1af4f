"""Datasets that are not UTF-8 give the tokens of those that are, and a warning where the encoding was guessed."""

import json

import pytest

from support.tiny import GPT2

POLISH = [
    "Obiad był bardzo dobry, a obsługa miła i uśmiechnięta.",
    "Książka przyszła za późno, więc nie mogę jej polecić.",
    "Właściciel pokazał nam pokój z widokiem na góry.",
    "Na śniadanie są świeże bułki, które można wziąć ze sobą.",
]
RUSSIAN = [
    "Обед был очень вкусным, и официант нам понравился.",
    "Книга пришла слишком поздно, поэтому я не могу её советовать.",
    "Хозяин показал нам комнату с видом на горы.",
]
FRENCH = ["Le café était très chaud, et la crème excellente.", "Un “déjà vu” à 5 €, mais le cœur y est."]
JAPANESE = [
    "昼ご飯はとてもおいしくて、店の人も親切でした。",
    "本が届くのが遅すぎたので、おすすめできません。",
    "①番の部屋からは山が見えます。",
]
CHINESE = [
    "午饭很好吃，服务员的态度也很好。",
    "这本书到得太晚了，所以我不能推荐。",
    "房东带我们看了一个可以看到山的房间。",
]
ENGLISH = "The meal was fine and the staff were kind, so that we will come again in the spring."

FORMS = {
    "rows.txt": lambda texts: "".join(f"{text}\r\n" for text in texts),
    "rows.jsonl": lambda texts: "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts),
    "rows.csv": lambda texts: "id;text\r\n" + "".join(f"{number};{text}\r\n" for number, text in enumerate(texts)),
}


def submit(service, dataset):
    model = {"config": {**GPT2, "n_positions": 256}}
    return service.submit(model=model, tokenizer="bytes", train_dataset=dataset, dry_run=True)


def read(service, dataset):
    job = submit(service, dataset).wait()
    return job["plan"]["hashes"]["train_tokens"], [text for text in job["warnings"] if '"id"' not in text]


def tokens_of(service, texts):
    return read(service, service.write("ids.jsonl", [{"input_ids": [*text.encode(), 256]} for text in texts]))[0]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("texts", "encoding", "reported"),
    [
        (POLISH, "cp1250", "Windows-1250"),
        (POLISH, "iso8859-2", "ISO-8859-2"),
        (RUSSIAN, "cp1251", "Windows-1251"),
        (RUSSIAN, "koi8-r", "KOI8-R"),
        (FRENCH, "cp1252", "Windows-1252"),
        (JAPANESE, "cp932", "Windows-31J"),
        (CHINESE, "gbk", "GB18030"),
        (POLISH, "utf-16-le", "UTF-16LE"),
        (FRENCH, "utf-16-be", "UTF-16BE"),
    ],
)
def test_a_guessed_encoding_is_right_and_is_shown(service, name, texts, encoding, reported):
    tokens, (warning,) = read(service, service.write(name, FORMS[name](texts).encode(encoding)))
    assert tokens == tokens_of(service, texts)
    assert warning.startswith(f"{name}: It is not UTF-8 and was read as {reported},")
    assert texts[0] in warning and "`encoding`" in warning


def test_a_wrong_guess_shows_in_its_warning(service):
    """ICU goes by the language that it sees most of."""
    rows = "id;text\n" + "".join(f"{ENGLISH};{text}\n" for text in POLISH)
    _, (warning,) = read(service, service.write("a.csv", rows.encode("cp1250")))
    assert "Windows-1252" in warning and "Obiad by³ bardzo dobry" in warning
    assert read(service, {"path": "a.csv", "encoding": "cp1250"}) == (tokens_of(service, POLISH), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_that_says_what_it_is_needs_no_warning(service, encoding):
    texts = RUSSIAN + JAPANESE
    assert read(service, service.write("a.txt", "\n".join(texts).encode(encoding))) == (tokens_of(service, texts), [])


def test_a_named_encoding_is_not_second_guessed(service):
    service.write("a.txt", "\n".join(POLISH).encode("cp1250"))
    as_western = [text.encode("cp1250").decode("cp1252") for text in POLISH]
    assert read(service, {"path": "a.txt", "encoding": "cp1252"}) == (tokens_of(service, as_western), [])


@pytest.mark.parametrize("rows", [300, (1 << 18) // (len(ENGLISH) + 1), 10_000])  # the second ends near a block's end
def test_the_encoding_may_first_show_late(service, rows):
    service.write("a.txt", "\n".join([ENGLISH] * rows + POLISH).encode("cp1250"))
    tokens, (warning,) = read(service, {"path": "a.txt", "skip": rows})
    assert tokens == tokens_of(service, POLISH)
    assert f'"{POLISH[0]}"' in warning


def test_the_warning_comes_again_from_the_cache(service):
    first = read(service, service.write("a.txt", "\n".join(RUSSIAN).encode("cp1251")))
    assert first[1] and read(service, "a.txt") == first


@pytest.mark.parametrize("line", [1, 3])
def test_a_stray_byte_in_utf8_is_a_fault_and_no_reason_to_guess(service, line):
    rows = [text.encode() for text in POLISH]
    rows.insert(line - 1, "Le café est bon.".encode("cp1252"))
    error = submit(service, service.write("a.txt", b"\n".join(rows))).wait("failed")["error"]
    assert error["code"] == "bad_dataset"
    assert error["message"].startswith(f"a.txt, line {line}: the byte 0xE9 is not UTF-8")


def test_utf16_that_cannot_be_told_is_refused(service):
    service.write("a.txt", "昼ご飯はとてもおいしくて店の人も親切でした\nはい\n".encode("utf-16-le"))
    assert "`encoding`" in submit(service, "a.txt").wait("failed")["error"]["message"]
    assert submit(service, {"path": "a.txt", "encoding": "utf-16le"}).wait()["plan"]["num_examples"] == 2
