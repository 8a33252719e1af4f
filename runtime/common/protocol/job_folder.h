// What the programs that share a job's folder agree on. docs/protocol.md has its entries.
#pragma once

// Of prepared.json. Versions 1 to 6 lack ANSWER_CONTEXT, 1 to 5 lack `task` and `fresh_head`, 1 to 4 lack
// `quantization`, 1 to 3 lack CARRIES_TENSORS, 1 and 2 name only safetensors as weights, and 1 lacks
// LORA_REPLACES_FROZEN.
enum { PREPARED_VERSION = 7 };
// With predict_with_generate, the most tokens that an example's prompt and generated answer can have; else 0.
#define ANSWER_CONTEXT "answer_context"
// The base's files have tensors that the model does not use, such as other towers, and that a whole export keeps.
#define CARRIES_TENSORS "carries_tensors"
// In its `lora`: the adapter that the job continues also stores weights that stay frozen.
#define LORA_REPLACES_FROZEN "replaces_frozen"

// The settings for a multimodal model's other inputs, which go from the base to `model` and from there to the result.
#define PROCESSOR_FILES                                                                                                \
    { "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json" }

// The result that rank 0's `done` hands to the supervisor.
#define STAGED_ARTIFACTS "artifacts.partial"
