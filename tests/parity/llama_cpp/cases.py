"""Each family, and each setting that GGUF has its own way of saying."""

from dataclasses import dataclass, field

from parity.llama_cpp.bases import LLAMA, SIZES
from parity.models import families, reference

LORA = {"r": 4, "lora_alpha": 16, "target_modules": "all-linear"}
QWEN2 = {**reference.QWEN2, **SIZES}
QWEN3 = {**reference.QWEN3, **SIZES, "head_dim": 24}
GPT2 = {**reference.GPT2, "n_embd": 64, "n_head": 4, "n_positions": 512}
GPT_NEOX = {**families.GPT_NEOX, **SIZES, "rotary_pct": 0.5}
PHI3 = {**families.PHI3, **SIZES, "sliding_window": None, "original_max_position_embeddings": 512}
SMOLLM3 = {**families.SMOLLM3, **SIZES, "num_hidden_layers": 5, "no_rope_layer_interval": 4}
GEMMA3 = {**families.GEMMA3, **SIZES, "head_dim": 16, "num_hidden_layers": 3, "query_pre_attn_scalar": 40}
GEMMA4_SIZES = {**SIZES, "head_dim": 16, "global_head_dim": 32}
GEMMA4 = {**families.GEMMA4, **GEMMA4_SIZES, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 1700}
GEMMA4_UNIFIED = {**families.GEMMA4_UNIFIED, **GEMMA4_SIZES}
QWEN3_5 = {**families.QWEN3_5, **SIZES, "head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
QWEN2_VL = {**LLAMA, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, "rope_theta": 500.0}
LINEAR = {"rope_type": "linear", "factor": 3.0}
LLAMA3_ROPE = {**YARN, "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SLIDING = {"sliding_attention": {"rope_type": "default", "rope_theta": 100.0}}


def longrope(pairs, original):
    factors = {"short_factor": [1 + i / 2 for i in range(pairs)], "long_factor": [3.0 + i for i in range(pairs)]}
    scaling = {"rope_type": "longrope", "original_max_position_embeddings": original, **factors}
    return {"original_max_position_embeddings": original, "max_position_embeddings": 2048, "rope_parameters": scaling}


def wrapped(name, text):
    towers = {
        key: value for key, value in families.MULTIMODAL[name].items() if key not in ("model_type", "text_config")
    }
    return families.wrap(name, text, **towers)


@dataclass
class Case:
    config: dict
    tokenizer: str
    spec: dict = field(default_factory=lambda: {"lora": LORA})


CASES = {
    "gpt2": Case(GPT2, "gpt2"),
    "gpt2-scaled-by-layer": Case({**GPT2, "scale_attn_by_inverse_layer_idx": True}, "gpt2", {}),
    "gpt_neox": Case(GPT_NEOX, "pythia"),
    "gpt_neox-serial-tied": Case({**GPT_NEOX, "use_parallel_residual": False, "tie_word_embeddings": True}, "gpt2", {}),
    "llama": Case(LLAMA, "llama2"),
    "llama-3": Case({**LLAMA, "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}, "llama3"),
    "llama-biased-odd-rows": Case(
        {**LLAMA, "attention_bias": True, "mlp_bias": True, "intermediate_size": 50}, "smollm"
    ),
    "llama-linear": Case({**LLAMA, "rope_parameters": LINEAR}, "llama2", {}),
    "llama-tuned-yarn": Case({**LLAMA, "rope_parameters": {**YARN, "beta_fast": 4.0, "truncate": False}}, "llama2"),
    "llama-longrope": Case({**LLAMA, **longrope(8, 32)}, "llama2"),
    "llama-nf4": Case(LLAMA, "llama3", {"lora": LORA, "quantization": "nf4"}),
    "llama-new-tokens": Case(
        {**LLAMA, "vocab_size": None, "tie_word_embeddings": True},
        "llama3",
        {"lora": LORA, "special_tokens": {"additional_special_tokens": ["lazy dog"]}},
    ),
    "mistral": Case({**LLAMA, "model_type": "mistral", "sliding_window": 300, "head_dim": 24}, "nemo"),
    "qwen2": Case(QWEN2, "qwen"),
    "qwen2-yarn": Case({**QWEN2, "rope_parameters": YARN}, "qwen"),
    "qwen2_vl": Case(wrapped("qwen2_vl", QWEN2_VL), "qwen"),
    "qwen3": Case(QWEN3, "qwen"),
    "qwen3-amplified-yarn": Case({**QWEN3, "rope_parameters": {**YARN, "attention_factor": 1.5}}, "qwen"),
    "qwen3_5": Case(QWEN3_5, "qwen3.5", {}),
    "qwen3_5-wrapped-yarn": Case(wrapped("qwen3_5", {**QWEN3_5, "rope_parameters": YARN}), "qwen3.5"),
    "phi3": Case(PHI3, "phi3"),
    "phi4-long": Case({**PHI3, "partial_rotary_factor": 0.75, **longrope(6, 32)}, "phi4-mini"),
    "phi4-short": Case({**PHI3, **longrope(8, 512)}, "phi4"),
    "smollm3": Case(SMOLLM3, "llama3"),
    "gemma3": Case({**GEMMA3, "final_logit_softcapping": 3.0}, "gemma"),
    "gemma3-wrapped-yarn": Case(wrapped("gemma3", {**GEMMA3, "rope_scaling": YARN}), "gemma"),
    "gemma3-62-layers": Case({**GEMMA3, "num_hidden_layers": 62, "head_dim": 8, "query_pre_attn_scalar": 64}, "gemma"),
    "gemma4": Case(GEMMA4, "gemma"),
    "gemma4-yarn": Case({**GEMMA4, "rope_parameters": {**SLIDING, "full_attention": YARN}}, "gemma", {}),
    "gemma4_unified": Case(wrapped("gemma4_unified", GEMMA4_UNIFIED), "gemma"),
}
