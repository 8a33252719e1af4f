// Runs dataset_tokenize on bytes, with the byte tokenizer, and shows the examples as text.
#pragma once

#include "runtime/data/dataset.h"
#include "tests/unit/unit.h"

#define BYTES(literal) .bytes = (literal), .size = sizeof(literal) - 1
#define BUFFER(buffer) .bytes = (buffer).data, .size = (buffer).length

// Files in the scratch folder, each under its name.
typedef struct {
    FileList list;
    Path folder;
    size_t fetched; // one more than the last index
} ScratchFiles;

ScratchFiles scratch_files(const char **names, size_t count);

typedef struct {
    const char *name, *bytes;
    size_t size;
    const char *options; // JSON, or NULL
    bool gzip, chat, whole_row_loss, no_tokenizer;
    int max_length, vocabulary, threads; // 0 for ample, 300 and 1
    double held_out_share;
    const char *cache_folder;
    int64_t cache_limit_bytes;
    ScratchFiles *files; // in place of the bytes
} Trial;

// Examples are joined by '|', EOS is '$', and tokens whose label is ignored stand in [brackets].
typedef struct {
    bool succeeded;
    const char *train, *held_out;
    DatasetReport report;
    Error error;
} Outcome;

// The outcome's texts last until the next call.
Outcome run_trial(Trial trial);
Outcome expect_examples(Trial trial, const char *examples);
// Expects ERROR_BAD_DATASET, with a message that starts with `place` and holds `cause`.
void expect_refusal(Trial trial, const char *place, const char *cause);
