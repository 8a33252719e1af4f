// A language model as one GGUF file, which llama.cpp runs, and a Modelfile that imports it into Ollama.
#pragma once

#include "runtime/common/spec/export_spec.h"
#include "runtime/export/gguf_subject.h"
#include "runtime/model/weights/final_values.h"

// Refuses, as ERROR_BAD_MODEL of the field `export.gguf`, what llama.cpp would not run as it was trained.
bool gguf_check(const GgufSubject *subject, Error *error);
// Makes that check too. Any adapter is merged.
bool gguf_write(const char *folder, const GgufSubject *subject, ModelValues model, GgufType type, Error *error);
