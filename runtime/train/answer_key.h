// What `predict_with_generate` asks of an example, and whether a generated answer matches.
//
// The expected answer is the example's last run of targets, up to a stop id, and the prompt is all before that run.
// Answers are compared by their bytes, so that another tokenization matches. A token that has no text is compared by
// its id.
#pragma once

#include "runtime/data/token_file.h"
#include "runtime/generate/generator.h"

typedef struct {
    // Set by its user.
    const TokenFile *file;
    const Tokenizer *tokenizer; // may be NULL
    const int32_t *stop_ids;
    int stop_id_count;
    int64_t max_new_tokens; // 0 for as many as a match can have

    int32_t *ids, *labels;
    Buffer expected, generated, bytes;
} AnswerKey;

// Valid until the key reads another.
typedef struct {
    const int32_t *prompt, *ids;
    int prompt_length; // 0 if every token is a target
    int count;         // without the stop id
    int run_length;    // of `ids`, with the stop id and any targets after it
    bool must_stop;    // a stop id ends it. Without one, a match ends where the answer does
    bool ends_example;
    int64_t max_new_tokens;
} ExpectedAnswer;

// Close on failure too.
bool answer_key_open(AnswerKey *key, Error *error);
void answer_key_close(AnswerKey *key);
bool answer_key_read(AnswerKey *key, int64_t example, ExpectedAnswer *answer, Error *error);

typedef enum { GRADE_OPEN, GRADE_MATCH, GRADE_NO_MATCH } Grade;

// Judges the answer that was read last. One that has gone wrong stays open a little longer, for people to read.
bool answer_key_judge(AnswerKey *key, const ExpectedAnswer *answer, Generation so_far, Grade *grade, Error *error);
