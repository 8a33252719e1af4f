// A spec's `args`: Transformers' TrainingArguments, of versions 4 and 5, and TRL's SFTConfig and DPOConfig.
#pragma once

#include "runtime/common/spec/preference_loss.h"
#include "runtime/common/spec/schedule_spec.h"

enum { SPEC_MAX_BATCH = 1 << 24 };

typedef enum { STRATEGY_NO, STRATEGY_STEPS, STRATEGY_EPOCH, STRATEGY_BEST } Strategy;
typedef enum { SAMPLING_RANDOM, SAMPLING_SEQUENTIAL } SamplingStrategy;

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/arguments.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/arguments.def"
    } has;
} Arguments;

extern const Field ARGUMENT_FIELDS[];

// A pair's loss is the sum of all losses times these. 0 for one that `loss_type` does not name.
double preference_loss_weight(const Arguments *args, PreferenceLoss loss);
