#include "runtime/train/sample.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/transformer.h"
#include "runtime/text/tokenizer/tokenizer.h"

static const char STOPPED[] = "stop";

typedef struct {
    const cJSON *prompt;
    int32_t *ids;
    int prompt_length, length, limit;
    const char *finish_reason; // NULL while it goes on
    bool in_batch;
} Sample;

static int length_limit(const Trainer *trainer, int prompt_length) {
    return (int)min_i64((int64_t)prompt_length + trainer->spec->sample_max_new_tokens, trainer->inputs->config.context);
}

SampleSize sample_size(const Trainer *trainer) {
    SampleSize size = {0};
    const cJSON *sample, *samples = json_get(trainer->inputs->prepared, "samples");
    cJSON_ArrayForEach(sample, samples) {
        int limit = length_limit(trainer, cJSON_GetArraySize(json_get(sample, "ids")));
        size.longest = (int)max_i64(size.longest, limit);
        size.tokens += limit;
    }
    return size;
}

static void check_length(const Trainer *trainer, Sample *sample) {
    if (sample->length >= sample->limit || sample->length == 0)
        sample->finish_reason =
            sample->length - sample->prompt_length >= trainer->spec->sample_max_new_tokens ? "length" : "context";
}

static void extend(const Trainer *trainer, Sample *sample, int32_t id) {
    sample->ids[sample->length++] = id;
    check_length(trainer, sample);
    const cJSON *stop, *stops = json_get(trainer->inputs->prepared, "stop_ids");
    cJSON_ArrayForEach(stop, stops) {
        if (stop->valueint == id)
            sample->finish_reason = STOPPED;
    }
}

// Adds the unfinished samples that fit to the batch, and returns how many. Each gets one more position, whose label
// makes the last real one a target, and so gives its prediction.
static int fill_batch(Trainer *trainer, Sample *samples, int count) {
    int added = 0, room = trainer->eval_limits.tokens;
    for (int index = 0; index < count; index++) {
        Sample *sample = &samples[index];
        sample->in_batch = !sample->finish_reason && sample->length < room;
        if (!sample->in_batch)
            continue;
        int32_t *ids, *labels;
        batch_next(trainer->builder, &ids, &labels);
        for (int i = 0; i < sample->length; i++) {
            ids[i] = sample->ids[i];
            labels[i] = LABEL_IGNORED;
        }
        ids[sample->length] = labels[sample->length] = 0;
        batch_add(trainer->builder, sample->length + 1, 0);
        room -= sample->length + 1;
        added++;
    }
    return added;
}

static bool generate(Trainer *trainer, Sample *samples, int count, Error *error) {
    while (!link_pause_requested(trainer->link)) {
        int added = fill_batch(trainer, samples, count);
        if (added == 0) {
            trainer->progress.owes_samples = false;
            break;
        }
        Pass pass;
        if (!trainer_begin_pass(trainer, false, &pass, error))
            return false;
        transformer_evaluate(&pass);
        const int32_t *predicted = trainer_view(trainer, pass.activations->predicted, added * sizeof *predicted, error);
        if (!predicted)
            return false;
        for (int i = 0; i < count; i++)
            if (samples[i].in_batch)
                extend(trainer, &samples[i], *predicted++);
    }
    return true;
}

static void report(Trainer *trainer, const Tokenizer *tokenizer, const Sample *sample, int index) {
    // Decoded after its prompt, because decoding drops a space that starts a text.
    Buffer prompt = {0}, whole = {0};
    bool stopped = sample->finish_reason == STOPPED;
    tokenizer_decode(tokenizer, sample->ids, (size_t)sample->prompt_length, &prompt);
    tokenizer_decode(tokenizer, sample->ids, (size_t)(sample->length - stopped), &whole);
    size_t skipped = prompt.length < whole.length ? prompt.length : whole.length;
    buffer_clear(&prompt);
    json_print_string(&prompt, buffer_text(&whole) + skipped, whole.length - skipped);

    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)trainer->progress.step);
    cJSON_AddNumberToObject(data, "index", index);
    json_set(data, "prompt", cJSON_Duplicate(sample->prompt, true));
    cJSON_AddRawToObject(data, "text", prompt.failed ? "null" : prompt.data);
    json_set(data, "ids",
             cJSON_CreateIntArray(sample->ids + sample->prompt_length, sample->length - sample->prompt_length));
    cJSON_AddStringToObject(data, "finish_reason", sample->finish_reason);
    link_send_event(trainer->link, "sample", data, "Sample %d at step %lld: %s", index,
                    (long long)trainer->progress.step, buffer_text(&whole) + skipped);
    buffer_free(&prompt);
    buffer_free(&whole);
}

static bool start_samples(const Trainer *trainer, const cJSON *entries, Sample *samples, int count, Error *error) {
    for (int i = 0; i < count; i++) {
        const cJSON *entry = cJSON_GetArrayItem(entries, i);
        Sample *sample = &samples[i];
        const cJSON *id, *ids = json_get(entry, "ids");
        int length = cJSON_GetArraySize(ids);
        *sample = (Sample){
            .prompt = json_get(entry, "prompt"), .prompt_length = length, .limit = length_limit(trainer, length)};
        if (!(sample->ids = calloc((size_t)max_i64(length, sample->limit) + 1, sizeof *sample->ids)))
            return fail_memory(error);
        cJSON_ArrayForEach(id, ids) {
            sample->ids[sample->length++] = id->valueint;
        }
        check_length(trainer, sample);
    }
    return true;
}

bool sample_prompts(Trainer *trainer, Error *error) {
    const cJSON *entries = json_get(trainer->inputs->prepared, "samples");
    int count = cJSON_GetArraySize(entries);
    if (!trainer_is_first(trainer))
        return true;
    pulse_enter("sampling");
    Sample *samples = calloc((size_t)count, sizeof *samples);
    if (!samples)
        return fail_memory(error);
    Path folder;
    Tokenizer *tokenizer = NULL;
    bool sampled = inputs_path(trainer->inputs, "model", &folder, error) &&
                   (tokenizer = tokenizer_load(folder.text, error)) &&
                   start_samples(trainer, entries, samples, count, error) && generate(trainer, samples, count, error);
    for (int i = 0; i < count; i++) {
        if (sampled && !trainer->progress.owes_samples)
            report(trainer, tokenizer, &samples[i], i);
        free(samples[i].ids);
    }
    if (tokenizer)
        tokenizer_free(tokenizer);
    free(samples);
    return sampled;
}
