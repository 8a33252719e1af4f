// A spec's `train_dataset` or `eval_dataset`.
#pragma once

#include "runtime/common/spec/fields.h"

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/dataset_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/dataset_spec.def"
    } has;
} DatasetSpec;

extern const Field DATASET_FIELDS[];
