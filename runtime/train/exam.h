// `predict_with_generate`: the ranks share out a run of examples, generate their answers, and all learn the results.
#pragma once

#include "runtime/train/answer_key.h"
#include "runtime/train/continuations.h"
#include "runtime/train/inputs.h"

typedef struct {
    const GenerationRoom *room;
    AnswerKey key;
    Tokenizer *tokenizer;
    int32_t *stop_ids;
    int64_t matches; // in all runs so far

    int64_t first, count; // of the last run
    struct GeneratedAnswer *answers;
} Exam;

// Start from {0}, and close on failure too.
bool exam_open(Exam *self, const GenerationRoom *room, const Inputs *inputs, int64_t max_new_tokens, Error *error);
void exam_close(Exam *self);
// Unless a pause has the run `abandoned`. Collective.
bool exam_run(Exam *self, int64_t first, int64_t count, bool *abandoned, Error *error);
// Appends members to the line of predictions of an example of the last run, each after a comma.
bool exam_print(Exam *self, int64_t example, Buffer *line, Error *error);
