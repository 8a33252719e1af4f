// A job's model as users try it: its weights on a device, its tokenizer and its chat template.
#pragma once

#include "runtime/common/spec/spec.h"
#include "runtime/data/prompt.h"
#include "runtime/train/inference.h"

// Start from {0}, and do not move it.
typedef struct {
    Tokenizer *tokenizer;
    ChatTemplate *chat; // NULL if there is none,
    Error no_chat;      // and then why
    PromptEncoder prompts;
    int32_t *stop_ids; // [stop_id_count + 1]: the last ends a turn of a chat, or is -1
    int stop_id_count;
    Inference inference;
} TriedModel;

// `trained_path` is NULL for the model as the job began. Close on failure too.
bool tried_model_open(TriedModel *self, const Spec *spec, Inputs *inputs, const char *trained_path, Backend *backend,
                      Error *error);
void tried_model_close(TriedModel *self);
