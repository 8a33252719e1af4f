// What `ollama create` reads to import a GGUF file.
#pragma once

#include "runtime/export/gguf_subject.h"

// `gguf_name` is of a file in the same folder.
bool modelfile_write(const char *folder, const char *gguf_name, const GgufSubject *subject, Error *error);
