// What a GGUF file says of a model besides its weights.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/model/families/model_config.h"
#include "runtime/text/tokenizer/tokenizer.h"

typedef struct {
    const ModelConfig *config;
    Tokenizer *tokenizer;                       // NULL if the job has none
    const cJSON *stop_ids, *template_variables; // each may be NULL
    Link *link;                                 // is warned of each lesser way in which llama.cpp will differ
} GgufSubject;

#define gguf_refuse(error, ...)                                                                                        \
    fail_field(error, ERROR_BAD_MODEL, "export.gguf", "GGUF cannot be written: " __VA_ARGS__)
#define gguf_warn(subject, ...) link_send_event((subject)->link, "warning", NULL, __VA_ARGS__)
