// A tokenizer and its chat template as GGUF's keys.
#pragma once

#include "runtime/export/gguf_format.h"
#include "runtime/export/gguf_subject.h"

bool gguf_put_vocabulary(GgufKeys *keys, const GgufSubject *subject, Error *error);
