// Whether the evaluation's examples have answers for `predict_with_generate` to generate, and how long those can be.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/data/prompt.h"
#include "runtime/programs/prepare/preparation.h"
#include "runtime/train/answer_key.h"
#include "runtime/train/inference.h"

#define FIELD_NAME "args.predict_with_generate"

typedef struct {
    int64_t count, first; // the first is counted from 1
} ExampleTally;

typedef struct {
    ExampleTally promptless, cut, unstopped, continued, too_long;
} AnswerFaults;

static void tally(ExampleTally *self, bool applies, int64_t example) {
    if (applies && self->count++ == 0)
        self->first = example + 1;
}

// Those that the evaluation's rows come from.
static const PreparedDataset *source_of_evaluation(const Preparation *job) {
    return job->eval.parts ? &job->eval : &job->train;
}

static bool check_rows_stay_apart(const Preparation *job, Error *error) {
    for (const DatasetPart *part = source_of_evaluation(job)->parts; part; part = part->next)
        if (part->spec->concatenate)
            return fail_field(error, ERROR_BAD_DATASET, FIELD_NAME,
                              FIELD_NAME " needs a prompt and an answer in each example, and %s joins its rows with "
                                         "`concatenate`",
                              part->param.text);
    return true;
}

// Templates often train a line break after the stop token, and padding may repeat it. Neither is more of an answer.
static bool goes_on_past_stop(const AnswerKey *key, const ExpectedAnswer *answer) {
    Buffer text = {0};
    bool goes_on = false;
    for (int i = answer->count; i < answer->run_length && !goes_on; i++) {
        if (is_among_ids(answer->ids[i], key->stop_ids, key->stop_id_count))
            continue;
        buffer_clear(&text);
        if (key->tokenizer)
            tokenizer_decode_next(key->tokenizer, answer->ids[i], &(bool){true}, &text);
        goes_on = text.length == 0 || strspn(buffer_text(&text), " \t\r\n") < text.length;
    }
    buffer_free(&text);
    return goes_on;
}

static bool survey(Preparation *job, AnswerKey *key, AnswerFaults *faults, Error *error) {
    int64_t examples = token_file_totals(key->file).examples;
    bool any_is_cut = source_of_evaluation(job)->rows.truncated > 0;
    for (int64_t example = 0; example < examples; example++) {
        ExpectedAnswer answer;
        pulse_set_progress(example, examples, "examples");
        if (!answer_key_read(key, example, &answer, error))
            return false;
        bool is_full = token_file_length(key->file, example) == job->max_length;
        tally(&faults->promptless, answer.prompt_length == 0, example);
        tally(&faults->cut, any_is_cut && is_full && !(answer.must_stop && answer.ends_example), example);
        tally(&faults->unstopped, !answer.must_stop, example);
        tally(&faults->continued, goes_on_past_stop(key, &answer), example);
        tally(&faults->too_long, answer.count + answer.must_stop > answer.max_new_tokens, example);
        int64_t context = min_i64(answer.prompt_length + answer.max_new_tokens, job->config.context);
        job->answer_context = (int)max_i64(job->answer_context, context);
    }
    return true;
}

static bool report(const Preparation *job, AnswerFaults faults, Error *error) {
    long long examples = token_file_totals(job->eval.tokens).examples;
    if (faults.promptless.count)
        return fail_field(error, ERROR_BAD_DATASET, FIELD_NAME,
                          FIELD_NAME
                          " needs a prompt before each answer, and in %lld of %lld evaluation examples every "
                          "token is a target (the first is example %lld). Use conversations, prompts with "
                          "completions, or input_ids with labels, and leave assistant_only_loss and "
                          "completion_only_loss on",
                          (long long)faults.promptless.count, examples, (long long)faults.promptless.first);
    if (faults.cut.count)
        return fail_field(error, ERROR_BAD_DATASET, FIELD_NAME,
                          FIELD_NAME " needs whole answers, and max_length %d cuts %lld of %lld evaluation examples "
                                     "short (the first is example %lld). Raise max_length, or leave those rows out",
                          job->max_length, (long long)faults.cut.count, examples, (long long)faults.cut.first);
    // A row that lost all of its last answer is no example, or looks like a whole one with fewer turns.
    if (job->eval.parts && job->eval.rows.truncated)
        return fail_field(error, ERROR_BAD_DATASET, FIELD_NAME,
                          FIELD_NAME " needs whole answers, and max_length %d cuts %lld of %lld rows of eval_dataset "
                                     "short. Raise max_length, or leave those rows out",
                          job->max_length, (long long)job->eval.rows.truncated, (long long)job->eval.rows.read);
    if (faults.continued.count)
        link_send_event(job->link, "warning", NULL,
                        "in %lld of %lld evaluation examples the last targets go on after a stop token (the first is "
                        "example %lld), and exact_match looks only at those before it",
                        (long long)faults.continued.count, examples, (long long)faults.continued.first);
    if (faults.unstopped.count)
        link_send_event(job->link, "warning", NULL,
                        "in %lld of %lld evaluation examples no stop token ends the answer, so exact_match does not "
                        "look at what the model would write after it",
                        (long long)faults.unstopped.count, examples);
    if (faults.too_long.count)
        link_send_event(job->link, "warning", NULL,
                        "in %lld of %lld evaluation examples the answer, with its stop token, is longer than "
                        "args.generation_max_new_tokens, so exact_match will count it as wrong",
                        (long long)faults.too_long.count, examples);
    return true;
}

bool prepare_answers(Preparation *job, Error *error) {
    const Arguments *args = &job->spec.args;
    if (!args->predict_with_generate || !job->eval.tokens)
        return true;
    int32_t *stop_ids;
    AnswerKey key = {job->eval.tokens, job->tokenizer, .max_new_tokens = args->generation_max_new_tokens};
    AnswerFaults faults = {0};
    if (!check_rows_stay_apart(job, error) || !token_ids_read(job->stop_ids, &stop_ids, &key.stop_id_count, error))
        return false;
    key.stop_ids = stop_ids;
    bool sound = answer_key_open(&key, error) && survey(job, &key, &faults, error) && report(job, faults, error);
    answer_key_close(&key);
    free(stop_ids);
    return sound;
}
