#include "runtime/train/manifest.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static bool checksum_of(const cJSON *state, Digest *digest) {
    Buffer text = {0};
    json_print(&text, state);
    *digest = hash_bytes(text.data, text.length);
    bool printed = !text.failed;
    buffer_free(&text);
    return printed;
}

cJSON *manifest_to_json(const CheckpointManifest *manifest) {
    const TrainingProgress *progress = &manifest->progress;
    cJSON *json = cJSON_CreateObject(), *state = cJSON_AddObjectToObject(json, "state");
    Digest checksum;
    if (cJSON_AddNumberToObject(state, "version", (double)manifest->version) &&
        cJSON_AddStringToObject(state, "plan_hash", manifest->identity.hex) &&
        cJSON_AddStringToObject(state, "weights_hash", manifest->weights_hash.hex) &&
        cJSON_AddStringToObject(state, "optimizer_hash", manifest->moments_hash.hex) &&
        cJSON_AddNumberToObject(state, "step", (double)progress->step) &&
        cJSON_AddNumberToObject(state, "examples_seen", (double)progress->examples) &&
        cJSON_AddNumberToObject(state, "tokens_seen", (double)progress->tokens) &&
        cJSON_AddNumberToObject(state, "target_tokens_seen", (double)progress->targets) &&
        cJSON_AddNumberToObject(state, "loss_scale", progress->loss_scale) &&
        cJSON_AddNumberToObject(state, "steps_at_scale", (double)progress->steps_at_scale) &&
        cJSON_AddNumberToObject(state, "best_score", progress->best_score) &&
        cJSON_AddNumberToObject(state, "best_checkpoint_score", progress->best_checkpoint_score) &&
        cJSON_AddNumberToObject(state, "best_checkpoint_step", (double)progress->best_checkpoint_step) &&
        cJSON_AddNumberToObject(state, "best_trained_score", progress->best_trained_score) &&
        cJSON_AddNumberToObject(state, "best_step", (double)progress->best_step) &&
        cJSON_AddNumberToObject(state, "evaluations_without_gain", (double)progress->evaluations_without_gain) &&
        cJSON_AddBoolToObject(state, "owes_evaluation", progress->owes_evaluation) &&
        cJSON_AddBoolToObject(state, "owes_samples", progress->owes_samples) && checksum_of(state, &checksum) &&
        cJSON_AddStringToObject(json, "checksum", checksum.hex))
        return json;
    cJSON_Delete(json);
    return NULL;
}

static Digest read_digest(const cJSON *object, const char *key) {
    Digest digest;
    snprintf(digest.hex, sizeof digest.hex, "%s", json_string(object, key, ""));
    return digest;
}

static bool read_manifest(const cJSON *json, CheckpointManifest *manifest, Error *error) {
    const cJSON *state = json_get(json, "state");
    Digest checksum;
    if (!checksum_of(state, &checksum))
        return fail_memory(error);
    if (strcmp(checksum.hex, json_string(json, "checksum", "")) != 0)
        return fail(error, ERROR_BAD_CHECKPOINT, "its checksum does not match");
    int64_t version = json_integer(state, "version", 0);
    if (version < 1 || version > CHECKPOINT_VERSION)
        return fail(error, ERROR_INPUTS_CHANGED, "it has format version %lld, and this Lockstep reads up to version %d",
                    (long long)version, CHECKPOINT_VERSION);
    *manifest = (CheckpointManifest){
        .version = version,
        .identity = read_digest(state, "plan_hash"),
        .weights_hash = read_digest(state, "weights_hash"),
        .moments_hash = read_digest(state, "optimizer_hash"),
        .progress = {.step = json_integer(state, "step", 0),
                     .examples = json_integer(state, "examples_seen", 0),
                     .tokens = json_integer(state, "tokens_seen", 0),
                     .targets = json_integer(state, "target_tokens_seen", 0),
                     .loss_scale = json_number(state, "loss_scale", 1),
                     .steps_at_scale = json_integer(state, "steps_at_scale", 0),
                     .best_score = json_number(state, "best_score", INFINITY),
                     .best_checkpoint_score = json_number(state, "best_checkpoint_score", INFINITY),
                     .best_checkpoint_step = json_integer(state, "best_checkpoint_step", 0),
                     .best_trained_score = json_number(state, "best_trained_score", INFINITY),
                     .best_step = json_integer(state, "best_step", 0),
                     .evaluations_without_gain = json_integer(state, "evaluations_without_gain", 0),
                     .owes_evaluation = json_bool(state, "owes_evaluation", false),
                     .owes_samples = json_bool(state, "owes_samples", false)},
    };
    return true;
}

bool manifest_parse(const char *text, size_t length, CheckpointManifest *manifest, Error *error) {
    cJSON *json = json_parse(text, length, JSON_MAX_DEPTH, error);
    if (!json)
        return fail_within(error, ERROR_BAD_CHECKPOINT, "it is damaged");
    bool valid = read_manifest(json, manifest, error);
    cJSON_Delete(json);
    return valid;
}

bool manifest_read_any(const char *folder, CheckpointManifest *manifest, Error *error) {
    Path path;
    MappedFile file;
    if (!path_format(&path, error, "%s/" MANIFEST_FILE, folder) || !file_map(path.text, ERROR_IO, &file, error))
        return false;
    bool parsed = manifest_parse(file.data, file.size, manifest, error);
    file_unmap(&file);
    return parsed || fail_within(error, error->code, "%s", path.text);
}

bool manifest_read(const Inputs *inputs, const char *folder, CheckpointManifest *manifest, Error *error) {
    if (!manifest_read_any(folder, manifest, error))
        return false;
    if (strcmp(manifest->identity.hex, inputs->identity.hex) != 0)
        return fail(
            error, ERROR_INPUTS_CHANGED,
            "%s was saved under another plan: its weights, tokens or effective_batch_size differ from this job's",
            folder);
    return true;
}

bool manifest_verify(const CheckpointManifest *manifest, Digest hash, const char *path, Error *error) {
    Digest found;
    return (manifest->version < 3 ? hash_file : checksum_file)(path, ERROR_IO, &found, error) &&
           (strcmp(found.hex, hash.hex) == 0 ||
            fail(error, ERROR_BAD_CHECKPOINT, "%s does not match its checksum", path));
}
