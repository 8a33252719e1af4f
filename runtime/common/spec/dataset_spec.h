// A spec's `train_dataset` or `eval_dataset`.
#pragma once

#include "runtime/common/spec/nearest_field.h"

typedef enum { SAMPLE_BY_LINE, SAMPLE_BY_PARAGRAPH, SAMPLE_BY_DOCUMENT } SampleBy;

typedef struct DatasetSpec {
    struct DatasetSpec *next; // in a list
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/dataset_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/dataset_spec.def"
    } has;
} DatasetSpec;

extern const Field DATASET_FIELDS[];

// Its place in the spec, where `first` is the value of the field `name`: with its index, if that is a list.
FieldPath dataset_param(const char *name, const DatasetSpec *first, const DatasetSpec *dataset);

// The two meanings of `split`. Each is NULL or 0 unless it is the one meant.
const char *dataset_split_name(const DatasetSpec *dataset);
double dataset_held_out_share(const DatasetSpec *dataset);
