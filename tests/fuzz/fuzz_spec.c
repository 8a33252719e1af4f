// Whatever is accepted parses and loads to itself, and whatever is refused gets a message in valid UTF-8.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/spec.h"
#include "tests/fuzz/fuzz.h"

static bool print_alike(const Spec *a, const Spec *b) {
    const Spec *specs[] = {a, b};
    Buffer texts[2] = {{0}};
    for (int i = 0; i < 2; i++) {
        cJSON *json = spec_to_json(specs[i]);
        json_print(&texts[i], json);
        cJSON_Delete(json);
    }
    bool alike = strcmp(buffer_text(&texts[0]), buffer_text(&texts[1])) == 0;
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
    return alike;
}

static void check_accepted(const Spec *spec) {
    Error error;
    Spec again, loaded, resumed;
    cJSON *stored = spec_to_json(spec);
    if (!spec_parse(stored, &again, NULL, &error) || !print_alike(spec, &again) ||
        !spec_load(stored, &loaded, &error) || !print_alike(spec, &loaded))
        abort();
    spec_resumed(spec, json_get(spec->model_config, "resume"), &resumed, NULL, &error);
    cJSON_Delete(stored);
    spec_free(&again);
    spec_free(&loaded);
    spec_free(&resumed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    Spec spec = {0};
    cJSON *given = json_parse((const char *)data, size, JSON_MAX_DEPTH, &error);
    Findings findings = {cJSON_CreateArray(), cJSON_CreateArray()};
    if (given && spec_parse(given, &spec, &findings, &error))
        check_accepted(&spec);
    else if (!*error.message || error.message[utf8_valid_prefix(error.message, strlen(error.message))])
        abort();
    spec_free(&spec);
    cJSON_Delete(given);
    cJSON_Delete(findings.faults);
    cJSON_Delete(findings.warnings);
    return 0;
}
