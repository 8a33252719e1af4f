// The post-processor: the special tokens that frame one text or a pair of texts, and their token types.
#pragma once

#include <stdint.h>

#include "runtime/common/base/json.h"

enum { MAX_FRAME_ITEMS = 32 };
// These stand among a frame's ids where the texts go.
enum { FIRST_TEXT = -1, SECOND_TEXT = -2 };

typedef struct {
    int32_t ids[MAX_FRAME_ITEMS];
    int64_t types[MAX_FRAME_ITEMS];
    size_t count;
} TokenFrame;

typedef struct {
    TokenFrame single;
    TokenFrame pair; // empty if the file's is faulty, which matters only to those who encode a pair
} Framing;

// The library's way when there is no post-processor.
Framing framing_plain(void);
// Reads a TemplateProcessing, a BertProcessing or a RobertaProcessing over the plain framing.
bool framing_read(Framing *framing, const cJSON *part, Error *error);
