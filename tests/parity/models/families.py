"""Tiny models of the families that go beyond Llama's block, with odd sizes, and of the multimodal ones around them."""

from parity.models.reference import TOKENS

LONGEST = 150  # more than two of the delta rule's chunks, and than any window here
COMMON = {
    **TOKENS,
    "max_position_embeddings": 160,
    "hidden_size": 36,
    "intermediate_size": 50,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
}
QWEN3_5 = {
    **COMMON,
    "model_type": "qwen3_5_text",
    "head_dim": 24,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 11,
    "linear_value_head_dim": 7,
    "rms_norm_eps": 1e-3,  # so few values can all be near zero, and their norm would magnify PyTorch's rounding
}
GEMMA = {**COMMON, "head_dim": 10, "sliding_window": 9, "pad_token_id": 3}
GEMMA3 = {
    **GEMMA,
    "model_type": "gemma3_text",
    "query_pre_attn_scalar": 14,
    "sliding_window_pattern": 2,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GEMMA4_UNIFIED = {
    **GEMMA,
    "model_type": "gemma4_unified_text",
    "layer_types": ["sliding_attention", "full_attention"],
    "global_head_dim": 20,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "final_logit_softcapping": 3.0,
}
GEMMA4 = {
    **GEMMA,
    "model_type": "gemma4_text",
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "global_head_dim": 20,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 21,
    "vocab_size_per_layer_input": 131,
    "final_logit_softcapping": 3.0,
}
PHI3 = {**COMMON, "model_type": "phi3", "pad_token_id": 3, "sliding_window": 20}
SMOLLM3 = {**COMMON, "model_type": "smollm3", "pad_token_id": 3, "no_rope_layer_interval": 2}
GPT_NEOX = {
    **{key: value for key, value in COMMON.items() if key != "num_key_value_heads"},
    "model_type": "gpt_neox",
    "num_attention_heads": 2,
}
TEXT_MODELS = {
    "qwen3_5": QWEN3_5,
    "gemma3": GEMMA3,
    "gemma4": GEMMA4,
    "gemma4_unified": GEMMA4_UNIFIED,
    "phi3": PHI3,
    "smollm3": SMOLLM3,
    "gpt_neox": GPT_NEOX,
}


def wrap(model_type, text, **towers):
    return {"model_type": model_type, "text_config": {k: v for k, v in text.items() if k != "model_type"}, **towers}


TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 1, "num_heads": 2, "patch_size": 2}
MULTIMODAL = {
    "qwen3_5": wrap(
        "qwen3_5",
        QWEN3_5,
        vision_config={
            **QWEN_TOWER,
            "hidden_size": 8,
            "intermediate_size": 8,
            "out_hidden_size": 36,
            "num_position_embeddings": 4,
        },
    ),
    "gemma3": wrap(
        "gemma3",
        GEMMA3,
        vision_config={**TOWER, "image_size": 4, "patch_size": 2},
        mm_tokens_per_image=4,
        tie_word_embeddings=False,
    ),
    "gemma4": wrap(
        "gemma4",
        GEMMA4,
        vision_config={**TOWER, "num_key_value_heads": 2, "head_dim": 4, "position_embedding_size": 4, "patch_size": 2},
        audio_config={**TOWER, "output_proj_dims": 8},
    ),
    "gemma4_unified": wrap(
        "gemma4_unified",
        GEMMA4_UNIFIED,
        vision_config={"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
    ),
    "qwen2_vl": wrap(
        "qwen2_vl",
        {**COMMON, "rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 1]}},
        vision_config={**QWEN_TOWER, "embed_dim": 8, "hidden_size": 36},
    ),
}
