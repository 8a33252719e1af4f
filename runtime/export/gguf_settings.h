// A model's config as GGUF's keys.
#pragma once

#include "runtime/export/gguf_format.h"
#include "runtime/export/gguf_subject.h"

// Refuses a setting that llama.cpp would pass over or fail on.
bool gguf_put_settings(GgufKeys *keys, const GgufSubject *subject, Error *error);
// Whether the frequencies of full layers need a tensor with a divisor for each, as the keys alone do not give them.
bool gguf_needs_divisors(const ModelConfig *config);
