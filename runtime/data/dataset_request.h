// What is asked of a dataset, and what is reported of it.
#pragma once

#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/label_set.h"
#include "runtime/data/remarks.h"
#include "runtime/data/row_counts.h"
#include "runtime/text/template/chat.h"
#include "runtime/text/tokenizer/tokenizer.h"

typedef struct {
    FileList *files;
    const char *display_name; // of all the files together, for messages
    const DatasetSpec *spec;  // with its defaults filled in
    const char *param;        // its place in the spec
    TaskKind task;

    const Tokenizer *tokenizer;          // may be NULL, which only `input_ids` rows allow
    const ChatTemplate *chat;            // may be NULL, which `messages` rows refuse
    const Error *no_tokenizer, *no_chat; // why either is NULL, for the row that needs it
    int vocabulary;                      // the model's: every id must be below it
    int max_length;
    bool assistant_only_loss;  // for conversations
    bool completion_only_loss; // for prompts with their completions, and Alpaca rows

    const char *output_path;
    double held_out_share;     // `eval_dataset.split`, or 0
    const char *held_out_path; // gets that share of the rows, the same ones whatever the seed
    const char *cache_folder;  // token files by content; NULL for no cache
    int64_t cache_limit_bytes; // 0 for the default
    int threads;
    // Empty for classification, and else NULL. It gets the labels that the token files' classes are indexes of.
    LabelSet *labels;
} DatasetRequest;

static inline RowNaming dataset_naming(const DatasetRequest *request) {
    return (RowNaming){request->task, request->spec->columns, request->spec->text_field};
}

// What reading found. Plain data, since the cache stores it.
typedef struct {
    RowCounts rows;
    size_t files; // that were read, which `limit` may leave short of all
    Remarks notices, warnings;
} DatasetReading;

enum { NOTICE_BYTES = 4096 };

typedef struct {
    RowCounts rows;
    size_t files;
    bool from_cache;
    // Each is empty or names the files.
    char notice[NOTICE_BYTES];  // a guess worth telling the user, such as a skipped title
    char warning[NOTICE_BYTES]; // a guessed encoding
} DatasetReport;
