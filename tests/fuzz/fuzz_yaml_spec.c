// The input is a spec in YAML. Whatever is read has only JSON's types.
#include <stdlib.h>

#include "server/cli/yaml_spec.h"
#include "tests/fuzz/fuzz.h"

static bool is_json(const cJSON *value) {
    for (const cJSON *item = value->child; item; item = item->next)
        if (!is_json(item))
            return false;
    return !cJSON_IsRaw(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Buffer text = {0};
    buffer_append(&text, data, size);
    Error error;
    cJSON *spec = yaml_spec_parse(buffer_text(&text), text.length, &error);
    if (spec ? !is_json(spec) : error.code != ERROR_INVALID_SPEC)
        abort();
    cJSON_Delete(spec);
    buffer_free(&text);
    return 0;
}
