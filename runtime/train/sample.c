#include "runtime/train/sample.h"

#include <stdlib.h>

#include "runtime/common/base/pulse.h"
#include "runtime/data/prompt.h"
#include "runtime/train/inference.h"

typedef struct {
    const SampleRequest *request;
    const cJSON *entries;
    Tokenizer *tokenizer;
    int32_t *stop_ids, *prompt;
    int stop_id_count;
    cJSON **results; // each event's data
} Sampling;

int sample_count(const Inputs *inputs) {
    return cJSON_GetArraySize(json_get(inputs->prepared, "samples"));
}

int sample_context(const Inputs *inputs, int64_t max_new_tokens) {
    int64_t longest = 0;
    const cJSON *sample, *samples = json_get(inputs->prepared, "samples");
    cJSON_ArrayForEach(sample, samples) {
        longest = max_i64(longest, cJSON_GetArraySize(json_get(sample, "ids")) + max_new_tokens);
    }
    return (int)min_i64(longest, inputs->config.context);
}

static bool describe(void *context, int64_t index, GenerationRequest *request, Error *error) {
    Sampling *self = context;
    *request = (GenerationRequest){.max_new_tokens = self->request->max_new_tokens,
                                   .stop_ids = self->stop_ids,
                                   .stop_id_count = self->stop_id_count,
                                   .text.tokenizer = self->tokenizer};
    free(self->prompt);
    bool described = token_ids_read(json_get(cJSON_GetArrayItem(self->entries, (int)index), "ids"), &self->prompt,
                                    &request->prompt_length, error);
    request->prompt = self->prompt;
    return described;
}

static bool review(void *context, int64_t index, Generation so_far, bool *is_done, Error *error) {
    static const char *const REASONS[] = {[FINISH_STOP_ID] = "stop",
                                          [FINISH_LENGTH] = "length",
                                          [FINISH_CONTEXT] = "context",
                                          [FINISH_NOT_FINITE] = "not_finite"};
    Sampling *self = context;
    if (!(*is_done = so_far.finish != FINISH_NONE))
        return true;
    const cJSON *prompt = json_get(cJSON_GetArrayItem(self->entries, (int)index), "prompt");
    cJSON *data = self->results[index] = cJSON_CreateObject();
    Buffer text = {0};
    buffer_append(&text, so_far.text, so_far.text_length);
    bool kept = !text.failed && cJSON_AddNumberToObject(data, "step", (double)self->request->step) &&
                cJSON_AddNumberToObject(data, "index", (double)index) &&
                json_set(data, "prompt", cJSON_Duplicate(prompt, true)) &&
                cJSON_AddStringToObject(data, "text", buffer_text(&text)) &&
                json_set(data, "ids", cJSON_CreateIntArray(so_far.ids, so_far.count)) &&
                cJSON_AddStringToObject(data, "finish_reason", REASONS[so_far.finish]);
    buffer_free(&text);
    return kept || fail_memory(error);
}

static bool prepare(Sampling *self, int count, Error *error) {
    const Inputs *inputs = self->request->inputs;
    Path folder;
    return ((self->results = calloc((size_t)count, sizeof(cJSON *))) || fail_memory(error)) &&
           inference_stop_ids(inputs, &self->stop_ids, &self->stop_id_count, error) &&
           inputs_path(inputs, "model", &folder, error) && (self->tokenizer = tokenizer_load(folder.text, error));
}

bool sample_prompts(const SampleRequest *request, bool *abandoned, Error *error) {
    const Team *team = request->room->team;
    Sampling self = {request, .entries = json_get(request->inputs->prepared, "samples")};
    int count = team_is_first(team) ? sample_count(request->inputs) : 0;
    pulse_enter("sampling");
    bool sampled = (count == 0 || prepare(&self, count, error)) &&
                   continuations_run(request->room, (Continuations){count, describe, review, &self}, abandoned, error);
    for (int i = 0; self.results && i < count; i++) {
        if (sampled && !*abandoned)
            link_send_event(team->link, "sample", cJSON_Duplicate(self.results[i], true), "Sample %d at step %lld: %s",
                            i, (long long)request->step, json_string(self.results[i], "text", ""));
        cJSON_Delete(self.results[i]);
    }
    tokenizer_free(self.tokenizer);
    free(self.results);
    free(self.stop_ids);
    free(self.prompt);
    return sampled;
}
