// Whatever is accepted normalizes to itself, and whatever is refused gets a message in valid UTF-8.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/spec.h"
#include "tests/fuzz/fuzz.h"

static bool print_alike(const cJSON *a, const cJSON *b) {
    Buffer first = {0}, second = {0};
    json_print(&first, a);
    json_print(&second, b);
    bool alike = strcmp(buffer_text(&first), buffer_text(&second)) == 0;
    buffer_free(&first);
    buffer_free(&second);
    return alike;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    cJSON *spec = json_parse((const char *)data, size, JSON_MAX_DEPTH, &error), *warnings = cJSON_CreateArray();
    cJSON *normalized = spec ? spec_normalize(spec, warnings, &error) : NULL;
    cJSON *again = normalized ? spec_normalize(normalized, NULL, &error) : NULL;
    size_t length = strlen(error.message);
    if (normalized ? !again || !print_alike(normalized, again)
                   : !length || utf8_valid_prefix(error.message, length) != length)
        abort();
    if (normalized)
        spec_apply_resume(normalized, json_get(json_get(spec, "model_config"), "resume"), &error);
    cJSON_Delete(spec);
    cJSON_Delete(warnings);
    cJSON_Delete(normalized);
    cJSON_Delete(again);
    return 0;
}
