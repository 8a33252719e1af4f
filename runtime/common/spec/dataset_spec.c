#include "runtime/common/spec/dataset_spec.h"

#include <string.h>

#include "runtime/common/spec/validation.h"

static const char *const FORMATS[] = {"text", "jsonl", "json", "csv", "tsv", NULL};

static bool check_delimiter(const cJSON *value, const char *path, Error *error) {
    return strlen(value->valuestring) == 1 || fields_expected(path, "one ASCII character", value, error);
}

const Field DATASET_FIELDS[] = {
#define FIELD(...) FIELD_ROW(DatasetSpec, __VA_ARGS__)
#include "runtime/common/spec/dataset_spec.def"
    {0},
};
