"""The files of a tiny pretrained Llama, made without PyTorch, as a dictionary of names and bytes."""

import json
import math
import random
import struct

CHAT_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
EOS, TURN_START, TURN_END = 256, 257, 258
CONFIG = {
    "model_type": "llama",
    "vocab_size": 259,
    "max_position_embeddings": 96,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "tie_word_embeddings": True,
    "eos_token_id": EOS,
}
EMBEDDING = "model.embed_tokens.weight"


def encode_json(value):
    return json.dumps(value).encode()


def random_tensors(shapes, seed=0):
    generator = random.Random(seed)
    return {name: (shape, [generator.gauss(0, 0.2) for _ in range(math.prod(shape))]) for name, shape in shapes.items()}


def tensors(rows=CONFIG["vocab_size"], seed=0):
    layer = {f"self_attn.{letter}_proj": [16, 16] for letter in "qkvo"}
    layer |= {"mlp.gate_proj": [24, 16], "mlp.up_proj": [24, 16], "mlp.down_proj": [16, 24]}
    layer |= {"input_layernorm": [16], "post_attention_layernorm": [16]}
    shapes = {f"model.layers.0.{name}.weight": shape for name, shape in layer.items()}
    return random_tensors({EMBEDDING: [rows, 16], "model.norm.weight": [16], **shapes}, seed)


def floats(values):
    return struct.pack(f"<{len(values)}f", *values)


def raw_safetensors(entries):
    """`entries` maps each name to its type, shape and bytes."""
    header, data = {}, b""
    for name, (dtype, shape, raw) in entries.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = encode_json(header)
    return struct.pack("<Q", len(text)) + text + data


def safetensors(named):
    return raw_safetensors({name: ("F32", shape, floats(values)) for name, (shape, values) in named.items()})


def tokenizer():
    """Byte-level BPE without merges: a token's id is its byte, and CHAT_TOKENS follow."""
    kept = {*range(33, 127), *range(161, 173), *range(174, 256)}
    moved = iter(range(256, 512))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    return {
        "added_tokens": [
            {"id": EOS + i, "content": text, "special": True, "normalized": False} for i, text in enumerate(CHAT_TOKENS)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "merges": [], "vocab": {chr(b if b in kept else next(moved)): b for b in range(256)}},
    }


def model_files(weights=None, sharded=False, **config):
    weights = weights or tensors(config.get("vocab_size", CONFIG["vocab_size"]))
    files = {"config.json": encode_json({**CONFIG, **config}), "tokenizer.json": encode_json(tokenizer())}
    if not sharded:
        return {**files, "model.safetensors": safetensors(weights)}
    shard_of = {name: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        files[shard] = safetensors({name: weights[name] for name in weights if shard_of[name] == shard})
    return {**files, "model.safetensors.index.json": encode_json({"weight_map": shard_of})}


def adapter_files(**config):
    prefix = "base_model.model.model.layers.0.self_attn.q_proj"
    weights = random_tensors({f"{prefix}.lora_A.weight": [2, 16], f"{prefix}.lora_B.weight": [16, 2]})
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": ["q_proj"], **config}
    return {"adapter_config.json": encode_json(settings), "adapter_model.safetensors": safetensors(weights)}


def write_folder(service, name, files):
    """Leaves out the files whose contents are None."""
    for file, content in files.items():
        if content is not None:
            service.write(f"{name}/{file}", content)
    return name
