#include "runtime/model/families/classes.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/model/families/config_reader.h"

#define ONE_OF_MANY "single_label_classification"

typedef struct {
    char text[24];
} ClassKey;

static ClassKey key_of(const char *prefix, int index) {
    ClassKey key;
    snprintf(key.text, sizeof key.text, "%s%d", prefix, index);
    return key;
}

int classes_count(const cJSON *json) {
    const cJSON *names = json_get(json, "id2label");
    int64_t count = names ? cJSON_GetArraySize(names) : json_integer(json, "num_labels", 2);
    return (int)min_i64(max_i64(count, 1), MAX_STORED_CLASSES);
}

bool classes_depend_on(const char *key) {
    static const char *const KEYS[] = {"id2label", "label2id", "num_labels", "problem_type", PAD_TOKEN_KEY};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        if (strcmp(key, KEYS[i]) == 0)
            return true;
    return false;
}

bool classes_are_declared(const cJSON *json) {
    const cJSON *names = json_get(json, "architectures"), *name;
    cJSON_ArrayForEach(name, names) {
        if (cJSON_IsString(name) && fnmatch("*ForSequenceClassification", name->valuestring, 0) == 0)
            return true;
    }
    return false;
}

// Transformers also takes a number for a name.
static bool add_name(cJSON *names, const cJSON *by_index, int index, Error *error) {
    const cJSON *name = json_get(by_index, key_of("", index).text);
    if (by_index && !cJSON_IsString(name) && !json_is_integer(name))
        return fail(error, ERROR_BAD_MODEL, "the config's id2label has no name for class %d", index);
    ClassKey made = name ? key_of("", name->valueint) : key_of("LABEL_", index);
    return cJSON_AddItemToArray(names,
                                cJSON_CreateString(name && cJSON_IsString(name) ? name->valuestring : made.text)) ||
           fail_memory(error);
}

cJSON *classes_read_names(const cJSON *json, int count, Error *error) {
    cJSON *names = cJSON_CreateArray();
    bool read = names || fail_memory(error);
    for (int index = 0; read && index < count; index++)
        read = add_name(names, json_get(json, "id2label"), index, error);
    if (read)
        return names;
    cJSON_Delete(names);
    return NULL;
}

bool classes_check_exclusive(const cJSON *json, Error *error) {
    const char *type = json_string(json, "problem_type", ONE_OF_MANY);
    return strcmp(type, ONE_OF_MANY) == 0 ||
           fail(error, ERROR_BAD_MODEL,
                "the config's problem_type is \"%.100s\", but only choosing one class is implemented. For that, "
                "set model_config.problem_type to \"" ONE_OF_MANY "\"" COMMAND_JOB_ADVICE,
                type);
}

const char *classes_architecture(const ModelConfig *config) {
    return config->wrapper ? config->wrapper->classifier : config->family->classifier;
}

bool classes_write(cJSON *json, const ModelConfig *config, const cJSON *names, Error *error) {
    const char *own = classes_architecture(config), *architecture = own ? own : "AutoModelForSequenceClassification";
    cJSON_DeleteItemFromObjectCaseSensitive(json, "num_labels");
    bool written = json_set(json, "architectures", cJSON_CreateStringArray(&architecture, 1)) &&
                   json_set(json, "problem_type", cJSON_CreateString(ONE_OF_MANY)) &&
                   json_set(json, "id2label", cJSON_CreateObject()) && json_set(json, "label2id", cJSON_CreateObject());
    cJSON *by_index = cJSON_GetObjectItemCaseSensitive(json, "id2label");
    cJSON *by_name = cJSON_GetObjectItemCaseSensitive(json, "label2id");
    int index = 0;
    for (const cJSON *name = names->child; written && name; name = name->next, index++)
        written = json_set(by_index, key_of("", index).text, cJSON_CreateString(name->valuestring)) &&
                  json_set(by_name, name->valuestring, cJSON_CreateNumber(index));
    return written || fail_memory(error);
}
