#include "runtime/train/sample.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/objectives/cross_entropy.h"
#include "runtime/text/tokenizer/tokenizer.h"

static const char STOPPED[] = "stop";

typedef struct {
    const cJSON *prompt;
    int32_t *ids;
    int prompt_length, length, limit;
    const char *finish_reason; // NULL while it goes on
    bool in_batch;
} Sample;

static int length_limit(const Inputs *inputs, int64_t max_new_tokens, int prompt_length) {
    return (int)min_i64(prompt_length + max_new_tokens, inputs->config.context);
}

SampleSize sample_size(const Inputs *inputs, int64_t max_new_tokens) {
    SampleSize size = {0};
    const cJSON *sample, *samples = json_get(inputs->prepared, "samples");
    cJSON_ArrayForEach(sample, samples) {
        int limit = length_limit(inputs, max_new_tokens, cJSON_GetArraySize(json_get(sample, "ids")));
        size.longest = (int)max_i64(size.longest, limit);
        size.tokens += limit;
    }
    return size;
}

static void check_length(const SampleRequest *request, Sample *sample) {
    if (sample->length >= sample->limit || sample->length == 0)
        sample->finish_reason =
            sample->length - sample->prompt_length >= request->max_new_tokens ? "length" : "context";
}

static void extend(const SampleRequest *request, Sample *sample, int32_t id) {
    sample->ids[sample->length++] = id;
    check_length(request, sample);
    const cJSON *stop, *stops = json_get(request->inputs->prepared, "stop_ids");
    cJSON_ArrayForEach(stop, stops) {
        if (stop->valueint == id)
            sample->finish_reason = STOPPED;
    }
}

// Adds the unfinished samples that fit to the batch, and returns how many. Each gets one more position, whose label
// makes the last real one a target, and so gives its prediction.
static int fill_batch(Feed *feed, Sample *samples, int count) {
    int added = 0, room = feed->limits.tokens;
    for (int index = 0; index < count; index++) {
        Sample *sample = &samples[index];
        sample->in_batch = !sample->finish_reason && sample->length < room;
        if (!sample->in_batch)
            continue;
        int32_t *ids, *labels;
        batch_next(feed->builder, &ids, &labels);
        for (int i = 0; i < sample->length; i++) {
            ids[i] = sample->ids[i];
            labels[i] = LABEL_IGNORED;
        }
        ids[sample->length] = labels[sample->length] = 0;
        batch_add(feed->builder, (BatchEntry){.length = sample->length + 1});
        room -= sample->length + 1;
        added++;
    }
    return added;
}

static bool any_unfinished(const Sample *samples, int count) {
    while (count > 0 && samples[count - 1].finish_reason)
        count--;
    return count > 0;
}

static bool generate(const SampleRequest *request, Sample *samples, int count, Error *error) {
    for (bool goes_on; feed_goes_on(request->feed, request->team, any_unfinished(samples, count), &goes_on, error);) {
        if (!goes_on)
            return true;
        int added = fill_batch(request->feed, samples, count);
        ObjectiveBatch batch;
        if (!feed_forward(request->feed, count == 0, &batch, error))
            return false;
        cross_entropy_predict(&batch.pass, 0);
        const int32_t *predicted =
            team_view(request->team, batch.pass.activations->predicted, added * sizeof *predicted, error);
        if (!predicted)
            return false;
        for (int i = 0; i < count; i++)
            if (samples[i].in_batch)
                extend(request, &samples[i], *predicted++);
    }
    return false;
}

static void report(const SampleRequest *request, const Tokenizer *tokenizer, const Sample *sample, int index) {
    // Decoded after its prompt, because decoding drops a space that starts a text.
    Buffer prompt = {0}, whole = {0};
    bool stopped = sample->finish_reason == STOPPED;
    tokenizer_decode(tokenizer, sample->ids, (size_t)sample->prompt_length, &prompt);
    tokenizer_decode(tokenizer, sample->ids, (size_t)(sample->length - stopped), &whole);
    size_t skipped = prompt.length < whole.length ? prompt.length : whole.length;
    buffer_clear(&prompt);
    json_print_string(&prompt, buffer_text(&whole) + skipped, whole.length - skipped);

    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)request->step);
    cJSON_AddNumberToObject(data, "index", index);
    json_set(data, "prompt", cJSON_Duplicate(sample->prompt, true));
    cJSON_AddRawToObject(data, "text", prompt.failed ? "null" : prompt.data);
    json_set(data, "ids",
             cJSON_CreateIntArray(sample->ids + sample->prompt_length, sample->length - sample->prompt_length));
    cJSON_AddStringToObject(data, "finish_reason", sample->finish_reason);
    link_send_event(request->team->link, "sample", data, "Sample %d at step %lld: %s", index, (long long)request->step,
                    buffer_text(&whole) + skipped);
    buffer_free(&prompt);
    buffer_free(&whole);
}

static bool start_samples(const SampleRequest *request, const cJSON *entries, Sample *samples, int count,
                          Error *error) {
    for (int i = 0; i < count; i++) {
        const cJSON *entry = cJSON_GetArrayItem(entries, i);
        Sample *sample = &samples[i];
        const cJSON *id, *ids = json_get(entry, "ids");
        int length = cJSON_GetArraySize(ids);
        *sample = (Sample){.prompt = json_get(entry, "prompt"),
                           .prompt_length = length,
                           .limit = length_limit(request->inputs, request->max_new_tokens, length)};
        if (!(sample->ids = calloc((size_t)max_i64(length, sample->limit) + 1, sizeof *sample->ids)))
            return fail_memory(error);
        cJSON_ArrayForEach(id, ids) {
            sample->ids[sample->length++] = id->valueint;
        }
        check_length(request, sample);
    }
    return true;
}

bool sample_prompts(const SampleRequest *request, bool *owed, Error *error) {
    const cJSON *entries = json_get(request->inputs->prepared, "samples");
    int count = cJSON_GetArraySize(entries);
    pulse_enter("sampling");
    if (!team_is_first(request->team))
        return generate(request, NULL, 0, error);
    Sample *samples = calloc((size_t)count, sizeof *samples);
    if (!samples)
        return fail_memory(error);
    Path folder;
    Tokenizer *tokenizer = NULL;
    bool sampled = inputs_path(request->inputs, "model", &folder, error) &&
                   (tokenizer = tokenizer_load(folder.text, error)) &&
                   start_samples(request, entries, samples, count, error) && generate(request, samples, count, error);
    *owed = !sampled || any_unfinished(samples, count);
    for (int i = 0; i < count; i++) {
        if (!*owed)
            report(request, tokenizer, &samples[i], i);
        free(samples[i].ids);
    }
    if (tokenizer)
        tokenizer_free(tokenizer);
    free(samples);
    return sampled;
}
