#include "runtime/data/sources/column_guess.h"

#include <stdio.h>

enum { FOUND_BYTES = 300 };

// The likeliest first.
static const char *const QUESTIONS[] = {"instruction", "prompt", "question", "query",  "problem", "input",
                                        "inputs",      "user",   "human",    "source", NULL};
static const char *const ANSWERS[] = {"completion", "output",  "response",  "chosen", "solution", "answer",
                                      "target",     "targets", "assistant", "reply",  NULL};
static const char *const CONVERSATIONS[] = {"chat", "dialog", "dialogue", "turns", NULL};
static const char *const TEXTS[] = {"content", "body", "document", "article", "review", "sentence", "chosen", NULL};
static const char *const CHOSEN[] = {
    "chosen_response", "response_chosen", "preferred", "accepted", "winner", "good", "positive", NULL};
static const char *const REJECTED[] = {
    "rejected_response", "response_rejected", "dispreferred", "loser", "bad", "negative", NULL};
static const char *const LABELS[] = {"class",  "category", "sentiment", "intent", "topic", "emotion",
                                     "target", "tag",      "rating",    "stars",  "y",     NULL};

// 0 for a name that is not listed, and otherwise above the size of any value.
static size_t score_name(const char *const *names, const char *name) {
    for (size_t i = 0; names[i]; i++)
        if (row_names_match(name, names[i]))
            return SIZE_MAX - i;
    return 0;
}

bool column_is_question(const char *name) {
    return score_name(QUESTIONS, name);
}

static void consider(GuessedColumn *best, const RowValue *value, size_t score) {
    if (score <= best->score)
        return;
    *best = (GuessedColumn){.score = score, .is_messages = row_value_is_messages(value)};
    snprintf(best->name, sizeof best->name, "%s", value->name);
}

static bool has_several_items(JsonView list) {
    JsonItems items = json_items(list);
    json_items_next(&items);
    return json_items_next(&items);
}

// `true` may stand for a value that was not read.
void column_guess_add(ColumnGuess *guess, const RowValue *value) {
    name_list_append(&guess->found, value->name);
    RowFieldSet field = row_names_claim(&guess->known, (RowNaming){.task = guess->naming.task}, value->name, false);
    if (field)
        consider(&guess->fields[row_first_field(field)], value, guess->known.ranks[row_first_field(field)]);
    bool is_messages = row_value_is_messages(value), unseen = json_view_is_true(value->json);
    if (is_messages || unseen || value->kind == JSON_STRING || value->kind == JSON_OBJECT) {
        consider(&guess->question, value, score_name(QUESTIONS, value->name));
        consider(&guess->answer, value, score_name(ANSWERS, value->name));
    }
    if (is_messages && !score_name(QUESTIONS, value->name) && field != ROW_HAS(REJECTED) && field != ROW_HAS(HISTORY))
        consider(&guess->messages, value, !score_name(ANSWERS, value->name) || has_several_items(value->json));
    else if (unseen)
        consider(&guess->messages, value, score_name(CONVERSATIONS, value->name));
    else if (value->kind == JSON_LIST && !is_messages)
        consider(&guess->rows, value, json_view_kind(json_view_first(value->json)) == JSON_OBJECT);
    consider(&guess->chosen, value, score_name(CHOSEN, value->name));
    consider(&guess->rejected, value, score_name(REJECTED, value->name));
    consider(&guess->label, value, score_name(LABELS, value->name));
    bool is_label =
        guess->naming.task == TASK_CLASSIFICATION && (field == ROW_HAS(LABEL) || score_name(LABELS, value->name));
    if (!is_label && (unseen || value->kind == JSON_STRING)) {
        size_t by_name = score_name(TEXTS, value->name);
        consider(&guess->text, value, by_name ? by_name : 1 + value->length);
    }
}

// Leaves a field that has a name already.
static void fill_in(RowValue *value, const GuessedColumn *column) {
    if (!value->name)
        value->name = column->score ? column->name : "NAME";
}

static void suggest_pair(const ColumnGuess *guess, RowValue *values, Buffer *text) {
    if (!values[ROW_MESSAGES].name && !values[ROW_INSTRUCTION].name && !values[ROW_INPUT].name && guess->question.score)
        fill_in(&values[ROW_PROMPT], &guess->question);
    fill_in(&values[ROW_CHOSEN], &guess->chosen);
    fill_in(&values[ROW_REJECTED], &guess->rejected);
    row_values_print_columns(values, row_shape_fields(SHAPE_PAIR), text);
}

static void suggest_labelled(const ColumnGuess *guess, RowValue *values, Buffer *text) {
    if (guess->naming.text_field)
        values[ROW_TEXT].name = guess->naming.text_field;
    RowShape shape = values[ROW_INPUT_IDS].name ? SHAPE_LABELLED_TOKENS : SHAPE_LABELLED_TEXT;
    fill_in(&values[ROW_TEXT], &guess->text);
    fill_in(&values[ROW_LABEL], &guess->label);
    row_values_print_columns(values, row_shape_fields(shape), text);
}

static void suggest_causal(const ColumnGuess *guess, RowValue *values, Buffer *text) {
    bool only_alpaca_reads_all = guess->known.present & (ROW_HAS(INSTRUCTION) | ROW_HAS(HISTORY) | ROW_CHAT_CONTEXT);
    RowShape shape = SHAPE_TEXT;
    if (guess->messages.score) {
        shape = SHAPE_MESSAGES;
        values[ROW_MESSAGES].name = guess->messages.name;
    } else if (!guess->question.score || !guess->answer.score) {
        values[ROW_TEXT].name = guess->text.score ? guess->text.name : "NAME";
    } else if (only_alpaca_reads_all && !guess->question.is_messages && !guess->answer.is_messages) {
        row_values_print_wrapped(values, guess->question.name, guess->answer.name, text);
        return;
    } else {
        shape = SHAPE_PROMPT;
        values[ROW_PROMPT].name = guess->question.name;
        values[ROW_COMPLETION].name = guess->answer.name;
    }
    row_values_print_columns(values, row_shape_fields(shape), text);
}

static void suggest(const ColumnGuess *guess, Buffer *text) {
    TaskKind task = guess->naming.task;
    RowValue values[ROW_FIELD_COUNT] = {0};
    for (RowField field = 0; field < ROW_FIELD_COUNT; field++)
        values[field].name = guess->fields[field].score ? guess->fields[field].name : NULL;
    buffer_append_text(text, ". Say what to read, as in ");
    (task == TASK_DPO              ? suggest_pair
     : task == TASK_CLASSIFICATION ? suggest_labelled
                                   : suggest_causal)(guess, values, text);
    buffer_printf(text, "%s. A row needs %s", task == TASK_CAUSAL_LM ? ", or name one to train on in `text_field`" : "",
                  ROW_SHAPES_IN_WORDS[task]);
    // Beside what looks like its label, any text is a classifier's.
    RowFieldSet present = guess->known.present;
    if (guess->text.score && (guess->label.score || present & ROW_HAS(LABEL)) &&
        (task == TASK_CLASSIFICATION || !guess->answer.score))
        present |= ROW_SHAPES[SHAPE_LABELLED_TEXT].required;
    buffer_append_text(text, row_other_task(task, present));
}

// What keeps the row from being a pair, or a labelled text.
static RowField find_lacking(const ColumnGuess *guess) {
    RowFieldSet present = guess->known.present;
    if (guess->naming.task == TASK_CLASSIFICATION)
        return present & ROW_HAS(LABEL) ? ROW_TEXT : ROW_LABEL;
    RowFieldSet ids = ROW_SHAPES[SHAPE_PAIR_TOKENS].required;
    RowFieldSet lacking = (present & ids ? ids : ROW_SHAPES[SHAPE_PAIR].required) & ~present;
    return lacking ? row_first_field(lacking) : ROW_CHOSEN;
}

bool column_guess_refuse(const ColumnGuess *guess, const char *kind, RowFieldSet missing, Error *error) {
    Buffer message = {0};
    if (missing)
        buffer_printf(&message, "there is no %s \"%.100s\"", kind,
                      row_names_given_for(guess->naming, row_first_field(missing)));
    else if (guess->naming.task == TASK_CAUSAL_LM)
        buffer_printf(&message, "no %s is recognised", kind);
    else
        buffer_printf(&message, "there is no %s \"%s\"", kind, ROW_FIELDS[find_lacking(guess)].name);
    buffer_append_text(&message, guess->found.count ? "; found " : "; found none");
    name_list_print(&guess->found, FOUND_BYTES, &message);
    if (guess->rows.score)
        buffer_printf(&message, ". If \"%s\" holds the rows, save that list as a file of its own", guess->rows.name);
    if (!missing)
        suggest(guess, &message);
    if (!message.failed || fail_memory(error))
        error_set(error, ERROR_BAD_DATASET, "%s", message.data);
    buffer_free(&message);
    return false;
}
