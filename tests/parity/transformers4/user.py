"""Uses exports as the docs say to, under whichever Transformers Python finds.

Reads {name: {folder, rows, prompt, limit}} as JSON, where a row or the prompt is a text or a conversation. Prints the
version, and for each name the losses, the continuation and what the libraries complained of, or else an error.
"""

import json
import logging.handlers
import sys
import traceback
from pathlib import Path

import peft
import torch
import transformers


def load(folder):
    if not Path(folder, "adapter_config.json").exists():
        return transformers.AutoModelForCausalLM.from_pretrained(folder)
    model = peft.AutoPeftModelForCausalLM.from_pretrained(folder)
    model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


def encode(tokenizer, row, is_prompt=False):
    if isinstance(row, str):
        return tokenizer(row if is_prompt else row + tokenizer.eos_token, return_tensors="pt")
    return tokenizer.apply_chat_template(row, add_generation_prompt=is_prompt, return_dict=True, return_tensors="pt")


@torch.no_grad()
def use(folder, rows, prompt, limit):
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), load(folder)
    batches = [encode(tokenizer, row) for row in rows]
    losses = [model(**batch, labels=batch["input_ids"]).loss.item() for batch in batches]
    batch = encode(tokenizer, prompt, is_prompt=True)
    output = model.generate(**batch, max_new_tokens=limit, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return {"losses": losses, "ids": output[0, batch["input_ids"].shape[1] :].tolist()}


def attempt(request):
    log = logging.handlers.BufferingHandler(capacity=1000)
    transformers.logging.add_handler(log)
    try:
        return {**use(**request), "complaints": [record.getMessage() for record in log.buffer]}
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    results = {name: attempt(request) for name, request in json.load(sys.stdin).items()}
    print(json.dumps({"version": transformers.__version__, "results": results}))
