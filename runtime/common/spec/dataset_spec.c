#include "runtime/common/spec/dataset_spec.h"

#include <string.h>

#include "runtime/common/spec/columns.h"
#include "runtime/common/spec/validation.h"

static const char *const FORMATS[] = {"text", "jsonl", "json", "csv", "tsv", "parquet", NULL};
static const char *const SAMPLE_UNITS[] = {"line", "paragraph", "document", NULL}; // in the order of their enum

static bool check_delimiter(const cJSON *value, const char *path, Error *error) {
    return strlen(value->valuestring) == 1 || fields_expected(path, "one ASCII character", value, error);
}

static bool check_split(const cJSON *value, const char *path, Error *error) {
    return fields_is_text(value) || (cJSON_IsNumber(value) && value->valuedouble > 0 && value->valuedouble < 1) ||
           fields_expected(path, "a split's name, or a number above 0 and below 1", value, error);
}

FieldPath dataset_param(const char *name, const DatasetSpec *first, const DatasetSpec *dataset) {
    int index = 0;
    for (const DatasetSpec *earlier = first; earlier != dataset; earlier = earlier->next)
        index++;
    return first->next ? field_item_path(name, index) : field_path("", name);
}

const char *dataset_split_name(const DatasetSpec *dataset) {
    return cJSON_GetStringValue(dataset->split);
}

double dataset_held_out_share(const DatasetSpec *dataset) {
    return cJSON_IsNumber(dataset->split) ? dataset->split->valuedouble : 0;
}

const Field DATASET_FIELDS[] = {
#define FIELD(...) FIELD_ROW(DatasetSpec, __VA_ARGS__)
#include "runtime/common/spec/dataset_spec.def"
    {0},
};
