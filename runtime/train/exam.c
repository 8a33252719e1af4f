#include "runtime/train/exam.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/train/inference.h"

typedef struct GeneratedAnswer {
    int32_t *ids; // NULL until it is known on this rank
    int count;    // without the stop id
    bool is_match;
} GeneratedAnswer;

static void forget_run(Exam *self) {
    for (int64_t i = 0; self->answers && i < self->count; i++)
        free(self->answers[i].ids);
    free(self->answers);
}

static bool make_room(GeneratedAnswer *answer, int count, Error *error) {
    answer->count = count;
    return answer->ids || (answer->ids = calloc((size_t)count + 1, sizeof *answer->ids)) || fail_memory(error);
}

bool exam_open(Exam *self, const GenerationRoom *room, const Inputs *inputs, int64_t max_new_tokens, Error *error) {
    Path folder;
    int stops;
    if (!inputs_path(inputs, "model", &folder, error) || !tokenizer_load_any(folder.text, &self->tokenizer, error) ||
        !inference_stop_ids(inputs, &self->stop_ids, &stops, error))
        return false;
    self->room = room;
    self->key = (AnswerKey){inputs->eval, self->tokenizer, self->stop_ids, stops, .max_new_tokens = max_new_tokens};
    return answer_key_open(&self->key, error);
}

void exam_close(Exam *self) {
    answer_key_close(&self->key);
    tokenizer_free(self->tokenizer);
    free(self->stop_ids);
    forget_run(self);
}

// Ranks take the examples of a run in turn.
static int64_t place_in_run(const Exam *self, int64_t index) {
    const Collectives *group = self->room->team->group;
    return index * group->world + group->rank;
}

static bool describe(void *context, int64_t index, GenerationRequest *request, Error *error) {
    Exam *self = context;
    ExpectedAnswer answer;
    int64_t example = self->first + place_in_run(self, index);
    pulse_set_progress(example, token_file_totals(self->key.file).examples, "answers");
    if (!answer_key_read(&self->key, example, &answer, error))
        return false;
    *request = (GenerationRequest){answer.prompt, answer.prompt_length, answer.max_new_tokens,
                                   .stop_ids = self->stop_ids, .stop_id_count = self->key.stop_id_count};
    return true;
}

static bool review(void *context, int64_t index, Generation so_far, bool *is_done, Error *error) {
    Exam *self = context;
    ExpectedAnswer answer;
    Grade grade;
    int64_t place = place_in_run(self, index);
    if (!answer_key_read(&self->key, self->first + place, &answer, error) ||
        !answer_key_judge(&self->key, &answer, so_far, &grade, error))
        return false;
    if (!(*is_done = grade != GRADE_OPEN))
        return true;
    GeneratedAnswer *generated = &self->answers[place];
    generated->is_match = grade == GRADE_MATCH;
    if (!make_room(generated, so_far.count - (so_far.finish == FINISH_STOP_ID), error))
        return false;
    memcpy(generated->ids, so_far.ids, generated->count * sizeof *so_far.ids);
    return true;
}

// An answer is all zeros on the ranks that do not have it, so sums collect them: first the lengths, and then the ids.
static bool collect_lengths(Exam *self, int64_t *total, Error *error) {
    double(*sums)[2] = calloc((size_t)self->count, sizeof *sums);
    if (!sums)
        return fail_memory(error);
    for (int64_t i = 0; i < self->count; i++)
        sums[i][0] = self->answers[i].count, sums[i][1] = self->answers[i].is_match;
    bool collected = team_sum(self->room->team, *sums, 2 * self->count, error);
    for (int64_t i = 0; collected && i < self->count; i++) {
        collected = make_room(&self->answers[i], (int)sums[i][0], error);
        *total += self->answers[i].count;
        self->matches += self->answers[i].is_match = sums[i][1] > 0;
    }
    free(sums);
    return collected;
}

static bool collect_ids(Exam *self, int64_t total, Error *error) {
    double *sums = calloc((size_t)total + 1, sizeof *sums), *next = sums;
    if (!sums)
        return fail_memory(error);
    for (const GeneratedAnswer *answer = self->answers; answer < self->answers + self->count; answer++)
        for (int i = 0; i < answer->count; i++)
            *next++ = answer->ids[i];
    bool collected = team_sum(self->room->team, next = sums, total, error);
    for (const GeneratedAnswer *answer = self->answers; collected && answer < self->answers + self->count; answer++)
        for (int i = 0; i < answer->count; i++)
            answer->ids[i] = (int32_t)*next++;
    free(sums);
    return collected;
}

bool exam_run(Exam *self, int64_t first, int64_t count, bool *abandoned, Error *error) {
    const Collectives *group = self->room->team->group;
    forget_run(self);
    self->first = first;
    self->count = count;
    if (!(self->answers = calloc((size_t)count, sizeof *self->answers)))
        return fail_memory(error);
    int64_t own = divide_up(max_i64(count - group->rank, 0), group->world), total = 0;
    return continuations_run(self->room, (Continuations){own, describe, review, self}, abandoned, error) &&
           (*abandoned || (collect_lengths(self, &total, error) && collect_ids(self, total, error)));
}

// Without a tokenizer, the text is the ids.
static bool print_text(Buffer *line, const char *name, TextSettings settings, const int32_t *ids, int count,
                       Error *error) {
    GeneratedText decoded;
    bool printed = generated_text_start(&decoded, settings, error);
    for (int i = 0; printed && i < count; i++)
        if (settings.tokenizer)
            printed = generated_text_add(&decoded, ids[i], error);
        else
            buffer_printf(&decoded.text, i ? " %d" : "%d", ids[i]);
    printed = printed && generated_text_end(&decoded, error);
    buffer_printf(line, ",\"%s\":", name);
    json_print_string(line, buffer_text(&decoded.text), decoded.text.length);
    generated_text_free(&decoded);
    return printed;
}

bool exam_print(Exam *self, int64_t example, Buffer *line, Error *error) {
    const GeneratedAnswer *generated = &self->answers[example - self->first];
    TextSettings start = {self->tokenizer, .stands_alone = true}, rest = {.tokenizer = self->tokenizer};
    ExpectedAnswer expected;
    buffer_printf(line, ",\"exact_match\":%s", generated->is_match ? "true" : "false");
    return answer_key_read(&self->key, example, &expected, error) &&
           print_text(line, "prompt", start, expected.prompt, expected.prompt_length, error) &&
           print_text(line, "expected", rest, expected.ids, expected.count, error) &&
           print_text(line, "generated", rest, generated->ids, generated->count, error);
}
