"""make_inputs.py SIZES writes a tiny Qwen2-VL to model/, and NUMBER.png for each [width, height] of that JSON list.

Its tokenizer has no merges, so a byte is a token. This runs with LLaMA-Factory's packages, which can handle images.
"""

import json
import sys

import transformers
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

MARKS = ["im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]

vocabulary = {token: id for id, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[])
tokenizer.add_tokens([f"<|{mark}|>" for mark in MARKS], special_tokens=True)
ids = {mark: tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for mark in MARKS}
images, videos = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
transformers.Qwen2VLProcessor(images, tokenizer, videos).save_pretrained("model")

config = transformers.Qwen2VLConfig(
    text_config={
        "vocab_size": len(tokenizer),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "bos_token_id": None,
        "eos_token_id": ids["im_end"],
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 1, 1]},
    },
    vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 16, "num_heads": 2},
    image_token_id=ids["image_pad"],
    video_token_id=ids["video_pad"],
    vision_start_token_id=ids["vision_start"],
    vision_end_token_id=ids["vision_end"],
)
transformers.Qwen2VLForConditionalGeneration(config).save_pretrained("model")

for number, size in enumerate(json.loads(sys.argv[1])):
    Image.new("RGB", size, (30 * number, 90, 200)).save(f"{number}.png")
