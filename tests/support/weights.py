"""Safetensors files without NumPy, and a model whose losses are known by arithmetic."""

import json
import math
import struct
from array import array


def pack(tensors):
    """`tensors` maps each name to its shape and flat values."""
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        raw = array("f", values).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def unpack(content):
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    header.pop("__metadata__", None)
    return {name: (entry["shape"], array("f", data[slice(*entry["data_offsets"])])) for name, entry in header.items()}


def write_constant_model(service, costs=None, vocabulary=256):
    """A GPT-2 that ignores its input: predicting token t costs costs[t]. The other tokens share what is left.

    Every weight is zero but the final norm's bias, which picks the head's first column as the logits.
    """
    costs, width, context = costs or {}, 4, 128
    rest = -math.log((1 - sum(math.exp(-cost) for cost in costs.values())) / (vocabulary - len(costs)))
    shapes = {"wte.weight": [vocabulary, width], "wpe.weight": [context, width], "ln_f.weight": [width]}
    for norm in ("ln_1", "ln_2"):
        shapes |= {f"h.0.{norm}.weight": [width], f"h.0.{norm}.bias": [width]}
    for linear, outputs in {"attn.c_attn": 3, "attn.c_proj": 1, "mlp.c_fc": 1, "mlp.c_proj": 1}.items():
        shapes |= {f"h.0.{linear}.weight": [width, outputs * width], f"h.0.{linear}.bias": [outputs * width]}
    tensors = {name: (shape, [0] * math.prod(shape)) for name, shape in shapes.items()}
    tensors["ln_f.bias"] = ([width], [1, 0, 0, 0])
    head = [value for token in range(vocabulary) for value in (-costs.get(token, rest), 0, 0, 0)]
    tensors["lm_head.weight"] = ([vocabulary, width], head)
    config = {"model_type": "gpt2", "vocab_size": vocabulary, "n_positions": context, "tie_word_embeddings": False}
    config |= {"n_embd": width, "n_inner": width, "n_head": 1, "n_layer": 1, "bos_token_id": 0, "eos_token_id": 0}
    service.write("constant/config.json", json.dumps(config))
    service.write("constant/model.safetensors", pack(tensors))
    return "constant"
