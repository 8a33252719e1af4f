// What a config.json says of a classifier's classes.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/families/model_config.h"

#define PAD_TOKEN_KEY "pad_token_id"
// The config of an adapter's classifier. Named config.json, it would make Transformers look for the base beside it.
#define CLASSIFIER_CONFIG_FILE "classifier_config.json"

enum { MAX_STORED_CLASSES = 1 << 14 };

// As Transformers counts them: by id2label, else by num_labels, else two.
int classes_count(const cJSON *json);
// Whether that member of a config bears on its classes.
bool classes_depend_on(const char *key);
// Whether the config names an architecture that classifies sequences.
bool classes_are_declared(const cJSON *json);
// The list of their names, in the head's order. A NULL config gives Transformers' default names.
cJSON *classes_read_names(const cJSON *json, int count, Error *error);
// Refuses a config whose head is for anything but choosing one class.
bool classes_check_exclusive(const cJSON *json, Error *error);

// Transformers' class for the model as a classifier, or NULL if it has none.
const char *classes_architecture(const ModelConfig *config);
// Makes the config that of a classifier with these names. Parse it again afterwards.
bool classes_write(cJSON *json, const ModelConfig *config, const cJSON *names, Error *error);
