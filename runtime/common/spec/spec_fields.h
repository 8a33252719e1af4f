// The job spec's table of fields.
#pragma once

#include "runtime/common/protocol/channel.h"
#include "runtime/common/spec/fields.h"

enum { SPEC_MAX_WORKERS = MAX_RANKS, SPEC_MAX_BATCH = 1 << 24 };

extern const Field SPEC_FIELDS[];
// Transformers' TrainingArguments, of versions 4 and 5.
extern const Field SPEC_ARGUMENT_FIELDS[];
