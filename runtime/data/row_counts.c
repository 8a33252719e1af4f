#include "runtime/data/row_counts.h"

#include <string.h>

void row_counts_add(RowCounts *total, const RowCounts *more) {
    total->read += more->read;
    total->used += more->used;
    total->held_out += more->held_out;
    total->blank += more->blank;
    total->without_targets += more->without_targets;
    total->truncated += more->truncated;
    total->answers_cut += more->answers_cut;
    total->chat_rows += more->chat_rows;
    total->split_answers += more->split_answers;
    total->null_arguments += more->null_arguments;
    total->plain_alpaca_rows += more->plain_alpaca_rows;
    if (!total->bare_prompts)
        memcpy(total->wrapping_columns, more->wrapping_columns, sizeof total->wrapping_columns);
    total->bare_prompts += more->bare_prompts;
    total->equal_answers += more->equal_answers;
    total->empty_answers += more->empty_answers;
    total->empty_prompts += more->empty_prompts;
    total->labels_without_text += more->labels_without_text;
    total->fields_unread |= more->fields_unread;
    total->fields_found |= more->fields_found;
    name_list_merge(&total->unread, &more->unread);
    name_list_merge(&total->unrendered, &more->unrendered);
}

bool row_counts_check_columns(const RowCounts *counts, RowNaming naming, const char *name, Error *error) {
    RowFieldSet missing = row_naming_given(naming) & ~counts->fields_found;
    return !missing || !counts->fields_found ||
           fail(error, ERROR_BAD_DATASET, "%s: no row has the key \"%.100s\", which `columns` names", name,
                row_names_given_for(naming, row_first_field(missing)));
}

static void warn_of_pairs(const RowCounts *counts, int max_length, Buffer *warnings) {
    long long read = counts->read;
    if (counts->without_targets)
        buffer_printf(
            warnings,
            "%lld of %lld pairs were left out, since the prompt fills max_length %d or an answer has no token%c",
            (long long)counts->without_targets, read, max_length, '\0');
    if (counts->equal_answers)
        buffer_printf(warnings, "in %lld of %lld pairs the two answers are the same%s, so they teach no preference%c",
                      (long long)counts->equal_answers, read, counts->answers_cut ? " as far as max_length" : "", '\0');
    if (counts->empty_answers)
        buffer_printf(warnings, "%lld of %lld pairs have an empty answer, of which only the end is compared%c",
                      (long long)counts->empty_answers, read, '\0');
    if (counts->empty_prompts)
        buffer_printf(warnings, "%lld of %lld pairs have an empty prompt%c", (long long)counts->empty_prompts, read,
                      '\0');
}

void row_counts_warnings(const RowCounts *counts, TaskKind task, int max_length, Buffer *warnings) {
    if (task == TASK_DPO)
        warn_of_pairs(counts, max_length, warnings);
    if (counts->labels_without_text)
        buffer_printf(warnings, "%lld of %lld rows have a label and no text, and were left out%c",
                      (long long)counts->labels_without_text, (long long)counts->read, '\0');
    if (counts->answers_cut)
        buffer_printf(warnings,
                      "truncation at max_length %d cut the answer short in %lld of %lld rows, so the model does not "
                      "see those answers end%c",
                      max_length, (long long)counts->answers_cut, (long long)counts->read, '\0');
    if (counts->bare_prompts)
        buffer_printf(warnings,
                      "the model has a chat template, but %lld of %lld rows have a plain string for a prompt, which it "
                      "does not wrap. To train on them as a user's turn and its answer, set %s%c",
                      (long long)counts->bare_prompts, (long long)counts->read, counts->wrapping_columns, '\0');
    if (counts->split_answers)
        buffer_printf(warnings,
                      "%lld of %lld rows have two assistant's messages in a row, which most templates write as two "
                      "finished turns. To train them as one, join their text or their `tool_calls`%c",
                      (long long)counts->split_answers, (long long)counts->read, '\0');
    if (counts->null_arguments)
        buffer_printf(warnings,
                      "%lld of %lld rows call a tool with an argument that is null, and the model will learn to write "
                      "it. `datasets` pads JSON so; if that is the cause, save the rows as Parquet. If the nulls are "
                      "meant, give `arguments` as JSON text%c",
                      (long long)counts->null_arguments, (long long)counts->read, '\0');
    if (counts->unread.count) {
        buffer_append_text(warnings, "not read, and so not trained on: ");
        name_list_print(&counts->unread, SIZE_MAX, warnings);
        buffer_printf(warnings, ". `columns`%s says which columns to read%s%c",
                      task == TASK_DPO ? "" : " or `text_field`",
                      counts->fields_unread ? row_other_task(task, counts->fields_found) : "", '\0');
    }
    if (counts->unrendered.count) {
        buffer_append_text(warnings, "not used by the chat template, and so not trained on: ");
        name_list_print(&counts->unrendered, SIZE_MAX, warnings);
        buffer_append(warnings, "", 1);
    }
}
