// A base model may have a chat template's tokens in its vocabulary without ever having trained them. LoRA leaves their
// rows frozen, and the tuned model then cannot learn to end its turn.
#include <math.h>
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/programs/prepare/preparation.h"

enum { MAX_CHAT_TOKENS = 16, SAMPLED_ROWS = 128 };
// Shares of a typical row's length: below them a row is empty, or two rows are the same.
static const double EMPTY_SHARE = 0.05, TWIN_SHARE = 0.05;

typedef struct {
    const StoredTensor *embedding;
    float *row, *other;
    double typical_length;
} Rows;

// From the origin, if `other` is negative.
static double distance(const Rows *rows, int64_t row, int64_t other) {
    int64_t width = rows->embedding->columns;
    stored_tensor_read(rows->embedding, row * width, width, rows->row);
    if (other >= 0)
        stored_tensor_read(rows->embedding, other * width, width, rows->other);
    double sum = 0;
    for (int64_t i = 0; i < width; i++) {
        double difference = rows->row[i] - (other >= 0 ? rows->other[i] : 0);
        sum += difference * difference;
    }
    return sqrt(sum);
}

static double typical_length(const Rows *rows) {
    int64_t count = min_i64(SAMPLED_ROWS, rows->embedding->rows);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += distance(rows, i * rows->embedding->rows / count, -1);
    return sum / (double)count;
}

// Unused rows decay towards zero, or drift together under a tied head. Reserved tokens lie side by side, or last.
static bool looks_untrained(const Rows *rows, int64_t id) {
    if (distance(rows, id, -1) < EMPTY_SHARE * rows->typical_length)
        return true;
    const int64_t others[] = {id - 1, id + 1, rows->embedding->rows - 1};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] >= 0 && others[i] < rows->embedding->rows && others[i] != id &&
            distance(rows, id, others[i]) < TWIN_SHARE * rows->typical_length)
            return true;
    return false;
}

static void name_untrained(const Preparation *job, const Rows *rows, Buffer *names) {
    int32_t ids[MAX_CHAT_TOKENS];
    size_t count = chat_template_special_ids(job->chat, ids, COUNT_OF(ids));
    for (size_t i = 0; i < count && i < COUNT_OF(ids); i++)
        if (ids[i] < rows->embedding->rows && looks_untrained(rows, ids[i])) {
            buffer_append_text(names, names->length ? ", " : "");
            tokenizer_decode(job->tokenizer, &ids[i], 1, names);
        }
}

bool prepare_untrained_warning(Preparation *job, Error *error) {
    if (job_classifies(job) || !job->model.name || !job->chat || !job->train.rows.chat_rows || !job->plan.total_steps ||
        (job->summary.embedding_trains && job->summary.head_trains))
        return true;
    const StoredTensor *frozen = job->summary.frozen_embedding;
    Rows rows = {.embedding = frozen ? frozen : origin_find_embedding(&job->config, &job->weights.tensors)};
    if (!rows.embedding)
        return true;
    if (!(rows.row = malloc(2 * (size_t)rows.embedding->columns * sizeof *rows.row)))
        return fail_memory(error);
    rows.other = rows.row + rows.embedding->columns;
    rows.typical_length = typical_length(&rows);
    Buffer names = {0};
    name_untrained(job, &rows, &names);
    if (names.length)
        link_send_event(job->link, "warning", NULL,
                        "The base model seems never to have trained the chat tokens %s, and LoRA keeps their rows "
                        "frozen, so it may not learn to stop. Add %s and " MODEL_HEAD_MODULE
                        " to lora.modules_to_save, or start from an instruction-tuned model",
                        buffer_text(&names), job->config.family->anatomy->embedding);
    buffer_free(&names);
    free(rows.row);
    return true;
}
