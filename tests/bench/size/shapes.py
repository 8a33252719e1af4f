"""The shapes of published models, and files of random bf16 weights for those like Llama."""

import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]


def decoder(vocabulary: int, width: int, inner: int, layers: int, heads: int, key_heads: int, **more: Any) -> Json:
    return {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "max_position_embeddings": 8192,
        **more,
    }


SHAPES = {
    "SmolLM2-360M": decoder(49152, 960, 2560, 32, 15, 5, tie_word_embeddings=True),
    "Llama-3.1-8B": decoder(128256, 4096, 14336, 32, 32, 8),
    "Qwen3-14B": decoder(151936, 5120, 17408, 40, 40, 8, model_type="qwen3", head_dim=128),
    "Gemma 3 27B": decoder(262208, 5376, 21504, 62, 32, 16, model_type="gemma3_text", head_dim=128),
    "Llama-3.1-70B": decoder(128256, 8192, 28672, 80, 64, 8),
    # No published model: small enough for four unsharded workers in 20 GB. Its embedding is 8% of it.
    "A 420M Llama": decoder(32000, 1024, 2816, 28, 16, 16),
}


def tensor_shapes(config: Json) -> dict[str, list[int]]:
    width, inner, table = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    block = {"input_layernorm": [width], "post_attention_layernorm": [width], "mlp.down_proj": [width, inner]}
    block |= {f"mlp.{name}_proj": [inner, width] for name in ("gate", "up")}
    block |= {f"self_attn.{name}_proj": [keys if name in "kv" else width, width] for name in "qkvo"}
    modules = {"model.embed_tokens": [table, width], "model.norm": [width]}
    if not config.get("tie_word_embeddings"):
        modules["lm_head"] = [table, width]
    for layer in range(config["num_hidden_layers"]):
        modules |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
    return {f"{name}.weight": shape for name, shape in modules.items()}


def write_model(config: Json, folder: Path) -> None:
    """Only the shape matters here, so one run of random values repeats through every matrix."""
    shapes, header, end = tensor_shapes(config), {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    values = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float32)
    random, ones = ((run.view(np.uint32) >> 16).astype(np.uint16) for run in (values, np.ones_like(values)))
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            for left in range(math.prod(shape), 0, -len(values)):
                file.write((random if len(shape) > 1 else ones)[:left].tobytes())
