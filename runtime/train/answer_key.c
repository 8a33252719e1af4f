#include "runtime/train/answer_key.h"

#include <stdlib.h>
#include <string.h>

// Unless the spec sets a limit, a wrong answer may be this much longer than the expected one.
enum { SPARE_TOKENS = 16 };

bool answer_key_open(AnswerKey *key, Error *error) {
    size_t longest = (size_t)token_file_totals(key->file).longest;
    return ((key->ids = calloc(longest, sizeof *key->ids)) && (key->labels = calloc(longest, sizeof *key->labels))) ||
           fail_memory(error);
}

void answer_key_close(AnswerKey *key) {
    free(key->ids);
    free(key->labels);
    buffer_free(&key->expected);
    buffer_free(&key->generated);
    buffer_free(&key->bytes);
}

// As int32: each byte of a token's text, or if it has none, a value for its id that no byte has.
static bool spell(AnswerKey *key, const int32_t *ids, int count, Buffer *spelling, Error *error) {
    buffer_clear(spelling);
    for (int i = 0; i < count; i++) {
        buffer_clear(&key->bytes);
        if (key->tokenizer)
            tokenizer_decode_next(key->tokenizer, ids[i], &(bool){true}, &key->bytes);
        if (key->bytes.failed)
            return fail_memory(error);
        if (key->bytes.length == 0)
            buffer_append(spelling, &(int32_t){-1 - ids[i]}, sizeof(int32_t));
        for (size_t at = 0; at < key->bytes.length; at++)
            buffer_append(spelling, &(int32_t){(unsigned char)key->bytes.data[at]}, sizeof(int32_t));
    }
    return !spelling->failed || fail_memory(error);
}

bool answer_key_read(AnswerKey *key, int64_t example, ExpectedAnswer *answer, Error *error) {
    int length = token_file_length(key->file, example), end = length;
    const int32_t *labels = key->labels;
    token_file_read(key->file, example, key->ids, key->labels);
    while (end > 0 && labels[end - 1] == LABEL_IGNORED)
        end--;
    int begin = end;
    while (begin > 0 && labels[begin - 1] != LABEL_IGNORED)
        begin--;
    int stop = begin;
    while (stop < end && !is_among_ids(labels[stop], key->stop_ids, key->stop_id_count))
        stop++;
    *answer = (ExpectedAnswer){.prompt = key->ids,
                               .ids = labels + begin,
                               .prompt_length = begin,
                               .count = stop - begin,
                               .run_length = end - begin,
                               .must_stop = stop < end,
                               .ends_example = end == length,
                               .max_new_tokens = key->max_new_tokens};
    if (!spell(key, answer->ids, answer->count, &key->expected, error))
        return false;
    // Every token spells something, so no tokenization of the answer is longer than its spelling.
    if (!key->max_new_tokens)
        answer->max_new_tokens =
            max_i64((int64_t)(key->expected.length / sizeof(int32_t)) + 1, answer->count + SPARE_TOKENS);
    return true;
}

bool answer_key_judge(AnswerKey *key, const ExpectedAnswer *answer, Generation so_far, Grade *grade, Error *error) {
    bool has_stopped = so_far.finish == FINISH_STOP_ID;
    const Buffer *expected = &key->expected, *generated = &key->generated;
    if (!spell(key, so_far.ids, so_far.count - has_stopped, &key->generated, error))
        return false;
    bool is_on_course = generated->length <= expected->length &&
                        memcmp(buffer_text(generated), buffer_text(expected), generated->length) == 0;
    bool is_long_enough = !key->max_new_tokens && so_far.count >= answer->count + SPARE_TOKENS;
    if (is_on_course && generated->length == expected->length && (has_stopped || !answer->must_stop))
        *grade = GRADE_MATCH;
    else
        *grade = so_far.finish != FINISH_NONE || (!is_on_course && is_long_enough) ? GRADE_NO_MATCH : GRADE_OPEN;
    return true;
}
