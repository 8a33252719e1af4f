// What tokenizer.json says about the text before the model and after it, reduced to a few kinds of step.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/text/tokenizer/framing.h"
#include "runtime/text/tokenizer/pattern.h"
#include "runtime/text/tokenizer/rewrite.h"

enum { MAX_STEPS = 16 };

typedef enum {
    STEP_ADDED_TOKENS,
    STEP_NORMALIZED_TOKENS,
    STEP_NFC,
    STEP_NFD,
    STEP_CHARACTERS,
    STEP_PREPEND,
    STEP_REPLACE,
    STEP_SPLIT,
    STEP_BERT_WORDS,
} StepKind;

// Each step hands the pieces that it makes to the next, and the last one hands them to the model as words.
typedef struct {
    StepKind kind;
    const char *old_text, *new_text; // to replace or prepend; they point into the document
    bool only_first, unless_present; // of prepending
    CharacterMap *map;
    Pattern pattern;
    bool drop_matches, drop_gaps; // of splitting
    bool match_ends_gap;          // so that the two are one piece
} TextStep;

typedef struct {
    bool byte_level, byte_fallback;
    const char *old_text, *new_text; // replaced in each token, unless NULL
    bool strip_space;                // at the start of the whole text
    bool join_with_spaces;           // WordPiece's way, and the library's when there is no decoder
    const char *joining_prefix;      // marks a token that takes no such space, unless NULL
    bool join_punctuation;           // nor do a full stop and the like
} Decoder;

// Start from {0}.
typedef struct {
    TextStep steps[MAX_STEPS];
    size_t step_count;
    bool byte_level;
    Framing framing;
    Decoder decoder;
} TextPipeline;

// `document` must outlive the pipeline.
bool pipeline_read(TextPipeline *pipeline, const cJSON *document, Error *error);
void pipeline_free(TextPipeline *pipeline);

// Runs a step of the kinds from NFC to REPLACE. Fails only for lack of memory.
bool step_rewrite(const TextStep *step, Rewrite *rewrite, TextSpan *span);
