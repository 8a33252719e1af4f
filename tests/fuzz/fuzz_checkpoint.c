// checkpoint.json. Its tensor files are fuzz_safetensors' to cover.
#include "runtime/train/manifest.h"
#include "tests/fuzz/fuzz.h"

// A fuzzer cannot guess a checksum, so each input is also tried with the right one.
static void parse_with_checksum(cJSON *json) {
    Buffer text = {0};
    json_print(&text, json_get(json, "state"));
    json_set(json, "checksum", cJSON_CreateString(hash_bytes(text.data, text.length).hex));
    buffer_clear(&text);
    json_print(&text, json);
    CheckpointManifest manifest;
    Error error;
    if (manifest_parse(text.data, text.length, &manifest, &error))
        cJSON_Delete(manifest_to_json(&manifest));
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CheckpointManifest manifest;
    Error error;
    manifest_parse((const char *)data, size, &manifest, &error);
    cJSON *json = json_parse((const char *)data, size, JSON_MAX_DEPTH, &error);
    if (cJSON_IsObject(json))
        parse_with_checksum(json);
    cJSON_Delete(json);
    return 0;
}
