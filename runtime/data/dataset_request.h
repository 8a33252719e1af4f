// What is asked of a dataset, and what is reported of it.
#pragma once

#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/row_counts.h"
#include "runtime/text/template/chat.h"
#include "runtime/text/tokenizer/tokenizer.h"

typedef struct {
    const char *path;         // resolved, and already known to be allowed
    const char *display_name; // as the user knows it: for messages, and its extension hints at the format
    const DatasetSpec *spec;  // with its defaults filled in
    const char *param;        // "train_dataset" or "eval_dataset"

    const Tokenizer *tokenizer;          // may be NULL, which only `input_ids` rows allow
    const ChatTemplate *chat;            // may be NULL, which `messages` rows refuse
    const Error *no_tokenizer, *no_chat; // why either is NULL, for the row that needs it
    int vocabulary;                      // the model's: every id must be below it
    int max_length;
    bool assistant_only_loss;

    const char *output_path;
    double held_out_share;     // `eval_dataset.split`, or 0
    const char *held_out_path; // gets that share of the rows, the same ones whatever the seed
    const char *cache_folder;  // token files by content; NULL for no cache
    int64_t cache_limit_bytes; // 0 for the default
    int threads;
} DatasetRequest;

enum { NOTICE_BYTES = 512 };

typedef struct {
    RowCounts rows;
    bool from_cache;
    // Each is empty or names the file.
    char notice[NOTICE_BYTES];  // a guess worth telling the user, such as a skipped title
    char warning[NOTICE_BYTES]; // a guessed encoding
} DatasetReport;
