// Continues sequences of tokens, several at a time. Each has a slot, which holds its keys and values and the states of
// its delta nets, so a new token costs one row of a pass. Sequences come and go between passes.
//
// On a CPU, a sequence gets the same bits whatever its slot, its neighbours and the generator's shape.
#pragma once

#include "runtime/generate/draw.h"
#include "runtime/generate/generated_text.h"
#include "runtime/model/engine.h"

typedef struct Generator Generator;

// The generator copies all that it needs of this, but for the tokenizer.
typedef struct {
    const int32_t *prompt;
    int prompt_length;
    int64_t max_new_tokens;
    DrawSettings draw; // all zero for greedy
    const int32_t *stop_ids;
    int stop_id_count;
    TextSettings text; // all zero for ids alone
} GenerationRequest;

typedef enum {
    FINISH_NONE,        // it goes on
    FINISH_STOP_ID,     // which is the last of the ids, and no part of the text
    FINISH_STOP_STRING, // before which the text ends
    FINISH_LENGTH,      // max_new_tokens
    FINISH_CONTEXT,     // the slot is full
    FINISH_NOT_FINITE,  // the model's logits were not, so no token could be chosen
} FinishReason;

// All that a sequence has so far. Both the ids and the text only grow. Valid until the generator's next change.
typedef struct {
    const int32_t *ids; // the new ones
    int count;
    const char *text; // valid UTF-8, and not terminated
    size_t text_length;
    FinishReason finish;
} Generation;

static inline bool is_among_ids(int32_t id, const int32_t *ids, int count) {
    while (count > 0 && ids[count - 1] != id)
        count--;
    return count > 0;
}

// The pass for `slots` sequences of up to `context` tokens each, prompts included. `engine_place_activations` gives its
// bytes. The engine's `positions` must be at least `context`.
PassShape generator_shape(const Backend *device, int slots, int context);

// `workspace` is device memory of that size, which nothing else may use while a slot is taken.
Generator *generator_open(const Engine *engine, PassShape shape, void *workspace, Error *error);
void generator_close(Generator *self);

bool generator_has_room(const Generator *self);
// Whether any sequence is unfinished.
bool generator_has_work(const Generator *self);

// Takes a free slot. A prompt that is empty, is longer than a slot or has an id outside the vocabulary is
// ERROR_INVALID_SPEC. A sequence may be finished at once.
bool generator_add(Generator *self, const GenerationRequest *request, int *slot, Error *error);
// Makes exactly one pass of the model, which is an idle one if there is no work: the next token of each sequence that
// is past its prompt, or a piece of the waiting prompts. The two take turns. A failure is the machine's, and final.
bool generator_advance(Generator *self, Error *error);
Generation generator_view(const Generator *self, int slot);
// Frees a slot, finished or not.
void generator_drop(Generator *self, int slot);
