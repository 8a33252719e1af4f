"""Tokenizers trained on the spot in each family's form, text to try them on, and the way to Lockstep's side."""

import functools
import json
import random
import subprocess
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

DRIVER = Path(__file__).parents[3] / "build/tests/tokenizer-driver"

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
OTHERS = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|" + OTHERS
QWEN_PATTERN = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|" + OTHERS
UPPER, LOWER, LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
NEMO_PATTERN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|" + OTHERS.replace(r"\n]*", r"\n/]*")
QWEN35_PATTERN = QWEN_PATTERN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
O200K_PATTERN = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|\p{{N}}{{1,3}}|"
    + OTHERS.replace(r"\n]*", r"\n/]*")
)

CHAT_TOKENS = ["<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
WORDS = (  # noqa: SIM905
    "the quick brown fox jumps over a lazy dog and then it's THEY'RE we'Ll I'd o'clock 'ſ naïve café cafe\u0301 Straße "
    "İstanbul ǅungla CamelCase snake_case x86-64 3.14159 1234567 2024/07/26 ½ ² Ⅷ ٣٤٥ १२३ Привет мир ёлка Ελληνικά ά "
    "שָׁלוֹם مَرْحَبًا नमस्ते क़ि বাংলা தமிழ் ภาษาไทยน้ำ 你好世界 日本語のテキスト が か\u3099 한국어 \u1112\u1161\u11ab Tiếng Việt "
    "a\u0323\u0307 a\u0307\u0323 \u212b 😀 👩\u200d👩\u200d👧 🇫🇷 𠀀 \U00031350 \U0002ebf0 ▁ ▁▁x "
    "if(x){y=z;} https://a.b/c?d=e ... !!! — “q” $€ \\n \x01 \x7f \xad \ufeff <s> </s> <unk> <0x41> <|im_end|> <|im_"
).split(" ")
SPACES = [" "] * 30 + [
    "",
    "",
    "  ",
    "   ",
    "\n",
    "\n\n",
    "\r\n",
    " \n ",
    "\t",
    "\xa0",
    "\u3000",
    "\u180e",
    "\x85",
    "\x1c",
]


def mixed_text(size, seed, words=WORDS):
    """Rows of `size` characters in all: words of many scripts, every kind of space, and runs of random characters."""
    generator = random.Random(seed)

    def word():
        kind = generator.random()
        if kind < 0.85:
            return generator.choice(words)
        if kind < 0.87:
            return generator.choice(words) * generator.randrange(40)
        start = generator.choice(
            [0x20, 0x61, 0x2F0, generator.randrange(1, 0xD700), generator.randrange(0xE000, 0x20000)]
        )
        return "".join(chr(start + generator.randrange(64)) for _ in range(generator.randrange(1, 12)))

    rows = ["", " ", "\n"]
    while size > 0:
        parts = [generator.choice(SPACES) + word() for _ in range(generator.randrange(1, 60))]
        rows.append("".join(parts) + generator.choice(SPACES))
        size -= len(rows[-1])
    return rows


def train(pre_tokenizer, specials, alphabet=(), limit=None, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    limits = {"limit_alphabet": limit} if limit else {}
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=specials, initial_alphabet=list(alphabet), show_progress=False, **limits
    )
    tokenizer.train_from_iterator(mixed_text(30_000, seed=0), trainer)
    return tokenizer


def with_bos(tokenizer):
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    return tokenizer


def byte_level(*steps, regex=False, prefix=False, missing="", **options):
    last = pre.ByteLevel(add_prefix_space=prefix, use_regex=regex)
    tokenizer = train(pre.Sequence([*steps, last]), ["<s>", "</s>"], pre.ByteLevel.alphabet(), **options)
    tokenizer.decoder = decoders.ByteLevel()
    document = json.loads(tokenizer.to_str())
    model = document["model"]
    kept = [token for token in sorted(model["vocab"], key=model["vocab"].get) if not set(token) & set(missing)]
    model["vocab"] = {token: index for index, token in enumerate(kept)}
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in model["vocab"]]
    if options.get("ignore_merges"):  # leaves tokens that no merge leads to
        model["merges"] = model["merges"][:-300]
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens(CHAT_TOKENS)
    return tokenizer


def sentencepiece(pre_tokenizer=None, fallback=True, fuse_unk=True):
    specials = ["<unk>", "<s>", "</s>"]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)] if fallback else []
    trained = train(pre.Metaspace(), specials + byte_tokens, limit=300, unk_token="<unk>")
    document = json.loads(trained.to_str())
    document["added_tokens"] = document["added_tokens"][: len(specials)]
    model = document["model"]
    model.update(byte_fallback=fallback, fuse_unk=fuse_unk)
    for pair in [["▁", "▁"], ["▁▁", "▁▁"], ["▁the", "▁"]]:  # merges that reach across words
        model["vocab"].setdefault("".join(pair), len(model["vocab"]))
        model["merges"].append(pair)
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.pre_tokenizer = pre_tokenizer
    if not pre_tokenizer:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return with_bos(tokenizer)


def isolate(pattern):
    return pre.Split(Regex(pattern), "isolated")


def qwen(pattern=QWEN_PATTERN):
    tokenizer = byte_level(isolate(pattern))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ["<think>", "</think>"]])
    return tokenizer


def gemma():
    tokenizer = sentencepiece(pre.Split(" ", "merged_with_previous"))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    runs = [unit * count for unit in "\n\t▁" for count in range(1 + (unit == "▁"), 32)]
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs])
    tokenizer.add_special_tokens(["<pad>", "<mask>", "<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>"])
    return tokenizer


def with_stripping_tokens(tokenizer, lstrip):
    tokens = ["<|im_end|>", "<|user|>", "<|assistant|>", "<|end|>"]
    tokenizer.add_special_tokens([AddedToken(token, lstrip=lstrip, rstrip=True, special=True) for token in tokens])
    return tokenizer


def phi4(pattern):
    return with_stripping_tokens(byte_level(pre.Split(Regex(pattern), "removed", invert=True)), lstrip=True)


def pythia():
    tokenizer = byte_level(regex=True)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|padding|>"])
    tokenizer.add_tokens([AddedToken(" " * count, normalized=True) for count in range(24, 1, -1)])
    return tokenizer


def with_flagged_tokens(tokenizer):
    tokenizer.add_tokens(
        [
            AddedToken("fox", single_word=True),
            AddedToken("café", normalized=True),
            AddedToken("мир", lstrip=True, normalized=False),
            AddedToken("lazy", rstrip=True, normalized=False),
            AddedToken("dog", lstrip=True, rstrip=True, single_word=True),
            AddedToken("<|im_", normalized=False),
        ]
    )
    return tokenizer


FAMILIES = {
    "gpt2": lambda: byte_level(regex=True),
    "smollm": lambda: byte_level(pre.Digits(individual_digits=True), regex=True, missing="āġ"),
    "qwen": qwen,
    "llama3": lambda: with_bos(byte_level(isolate(LLAMA3_PATTERN), ignore_merges=True)),
    "nemo": lambda: with_bos(byte_level(isolate(NEMO_PATTERN), ignore_merges=True)),
    "llama2": sentencepiece,
    "mistral": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=False)),
    "qwen3.5": lambda: qwen(QWEN35_PATTERN),
    "gemma": gemma,
    "phi3": lambda: with_stripping_tokens(sentencepiece(), lstrip=False),
    "phi4": lambda: phi4(LLAMA3_PATTERN),
    "phi4-mini": lambda: phi4(O200K_PATTERN),
    "pythia": pythia,
    "joined-split": lambda: byte_level(pre.Split(Regex(r"[ e]|\d+"), "merged_with_previous")),
    "metaspace-split": lambda: sentencepiece(pre.Metaspace(prepend_scheme="always"), fallback=False),
    "unfused-unknowns": lambda: sentencepiece(pre.Metaspace(prepend_scheme="never"), fallback=False, fuse_unk=False),
    "prefix-space": lambda: byte_level(pre.Digits(), pre.Split(".", "removed"), regex=True, prefix=True),
    "inverted-split": lambda: byte_level(pre.Split(Regex(r"\S+"), "removed", invert=True)),
    "flags-after-nfc": lambda: with_flagged_tokens(qwen()),
    "flags-after-prepend": lambda: with_flagged_tokens(sentencepiece()),
}


@functools.cache
def family(name):
    return FAMILIES[name]()


def write_folder(folder, tokenizer, **config):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def lockstep(folder, requests):
    """The replies of driver.c, which describes the requests."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run([DRIVER, folder], input=lines.encode(), capture_output=True, timeout=280)
    assert done.returncode == 0, done.stderr
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(replies) == len(requests)
    return replies


def assert_same_ids(folder, rows, reference=None):
    reference = reference or Tokenizer.from_file(str(folder / "tokenizer.json"))
    # Keeping offsets takes other paths, so every other row asks for them.
    replies = lockstep(folder, [{"encode": row, "ends": index % 2 == 1} for index, row in enumerate(rows)])
    for row, reply, want in zip(
        rows, replies, reference.encode_batch_fast(rows, add_special_tokens=False), strict=True
    ):
        assert reply.get("ids") == want.ids, ascii(row)


def characters(last):
    return [chr(code) for code in range(1, last) if not 0xD800 <= code < 0xE000]


def in_rows(pieces):
    return ["".join(pieces[start : start + 32]) for start in range(0, len(pieces), 32)]


def assert_same_inputs(folder, reference, pairs, lengths):
    cases = [(text, pair, length) for text, pair in pairs for length in lengths]
    replies = lockstep(folder, [{"input": text, "pair": pair, "max_length": length} for text, pair, length in cases])
    for (text, pair, length), reply in zip(cases, replies, strict=True):
        want = reference(text, pair, truncation=True, max_length=length)
        types = want.get("token_type_ids", [])
        assert reply == {
            "ids": want["input_ids"],
            "truncated": len(reference(text, pair, verbose=False)["input_ids"]) > length,
            "second_type_start": types.index(1) if 1 in types else 0,
        }, ascii((text, pair, length))


def hub_folder(name):
    from huggingface_hub import hf_hub_download

    hf_hub_download(name, "tokenizer_config.json")
    return Path(hf_hub_download(name, "tokenizer.json")).parent
