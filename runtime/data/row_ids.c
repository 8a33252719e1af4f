// Rows of token ids, with the lists that run beside them.
#include <math.h>

#include "runtime/data/row_encoder.h"
#include "runtime/data/token_writer.h"

typedef struct {
    RowField field;
    JsonItems items; // none if the row lacks the list
} Track;

enum { LABELS, ATTENTION, FIRST_LOSS_MASK, TRACK_COUNT = FIRST_LOSS_MASK + 2 };

static bool read_id(const RowEncoder *encoder, const Track *track, size_t index, int32_t *id, Error *error) {
    const char *name = encoder->values[track->field].name;
    double number = json_view_number(track->items.value);
    if (number != trunc(number) || fabs(number) > JSON_MAX_INTEGER)
        return fail(error, ERROR_BAD_DATASET, "%.100s[%zu] is not a whole number", name, index);
    int vocabulary = encoder->request->vocabulary;
    if ((number < 0 || number >= vocabulary) && !(track->field == ROW_LABELS && number == LABEL_IGNORED))
        return fail(error, ERROR_BAD_DATASET, "%.100s[%zu] is %.0f, outside the model's vocabulary of %d tokens", name,
                    index, number, vocabulary);
    *id = (int32_t)number;
    return true;
}

// Clears `set` if the mask's next item is 0 or false.
static bool apply_mask(const RowEncoder *encoder, Track *mask, size_t index, bool *set, Error *error) {
    if (!mask->items.at || !json_items_next(&mask->items))
        return true;
    double number = json_view_number_or_boolean(mask->items.value);
    *set &= number == 1;
    return number == 0 || number == 1 ||
           fail(error, ERROR_BAD_DATASET, "%.100s[%zu] is neither 0 nor 1", encoder->values[mask->field].name, index);
}

static bool start_track(RowEncoder *encoder, Track *track, Error *error) {
    JsonView list;
    if (!row_get_json(encoder, track->field, JSON_LIST, &list, error))
        return false;
    track->items = json_items(list);
    return true;
}

static bool start_beside(RowEncoder *encoder, Track *track, size_t ids, Error *error) {
    if (!start_track(encoder, track, error))
        return false;
    size_t count = json_items_count(track->items);
    return !track->items.at || count == ids ||
           fail(error, ERROR_BAD_DATASET, "`%.100s` has %zu items and `%.100s` has %zu",
                encoder->values[track->field].name, count, encoder->values[ROW_INPUT_IDS].name, ids);
}

bool row_encode_ids(RowEncoder *encoder, EncodedRow *row, Error *error) {
    Track ids = {.field = ROW_INPUT_IDS};
    Track beside[TRACK_COUNT] = {{.field = ROW_LABELS},
                                 {.field = ROW_ATTENTION_MASK},
                                 {.field = ROW_COMPLETION_MASK},
                                 {.field = ROW_ASSISTANT_MASKS}};
    if (!start_track(encoder, &ids, error))
        return false;
    size_t count = json_items_count(ids.items), kept = 0;
    bool has_loss_mask = false;
    const DatasetRequest *request = encoder->request;
    const bool wanted[TRACK_COUNT] = {true, true, request->completion_only_loss, request->assistant_only_loss};
    for (int i = 0; i < TRACK_COUNT; i++) {
        if (wanted[i] && !start_beside(encoder, &beside[i], count, error))
            return false;
        has_loss_mask |= i >= FIRST_LOSS_MASK && beside[i].items.at;
    }
    for (size_t index = 0; json_items_next(&ids.items); index++) {
        bool labelled = json_items_next(&beside[LABELS].items), attended = true, trained = true;
        for (int i = ATTENTION; i < (has_loss_mask ? TRACK_COUNT : FIRST_LOSS_MASK); i++)
            if (!apply_mask(encoder, &beside[i], index, i == ATTENTION ? &attended : &trained, error))
                return false;
        if (!attended) // padding
            continue;
        int32_t id, label;
        if (!read_id(encoder, &ids, index, &id, error) ||
            (labelled && !read_id(encoder, &beside[LABELS], index, &label, error)))
            return false;
        label = !trained ? LABEL_IGNORED : labelled ? label : id;
        kept++;
        if (has_loss_mask && label != LABEL_IGNORED)
            row->answer_end = kept;
        if ((row->truncated = kept > encoder->most_tokens))
            continue;
        buffer_append(&encoder->ids, &id, sizeof id);
        if (labelled || has_loss_mask)
            buffer_append(&encoder->labels, &label, sizeof label);
        row->length++;
    }
    row->blank = count == 0;
    row->ids = (const int32_t *)encoder->ids.data;
    row->labels = encoder->labels.length ? (const int32_t *)encoder->labels.data : NULL;
    return !(encoder->ids.failed || encoder->labels.failed) || fail_memory(error);
}

// Appends those that fit to each of the sequences from `first` to `last`.
static bool add_to_sequences(RowEncoder *encoder, RowField field, PairPart first, PairPart last, EncodedRow *row,
                             Error *error) {
    Track ids = {.field = field};
    if (!start_track(encoder, &ids, error))
        return false;
    for (size_t index = 0; json_items_next(&ids.items); index++) {
        int32_t id;
        if (!read_id(encoder, &ids, index, &id, error))
            return false;
        row->blank = false;
        for (PairPart part = first; part <= last; part++) {
            if (encoder->sequences[part].length / sizeof id < encoder->most_tokens)
                buffer_append(&encoder->sequences[part], &id, sizeof id);
            else
                row->truncated = true;
        }
    }
    return true;
}

bool row_encode_pair_ids(RowEncoder *encoder, EncodedRow *row, Error *error) {
    row->blank = true;
    return add_to_sequences(encoder, ROW_PROMPT_IDS, PAIR_CHOSEN, PAIR_PROMPT, row, error) &&
           add_to_sequences(encoder, ROW_CHOSEN_IDS, PAIR_CHOSEN, PAIR_CHOSEN, row, error) &&
           add_to_sequences(encoder, ROW_REJECTED_IDS, PAIR_REJECTED, PAIR_REJECTED, row, error) &&
           row_join_sequences(encoder, row, error);
}

// For the token that the row takes next.
static bool take_type(const RowEncoder *encoder, bool is_second, size_t index, EncodedRow *row, Error *error) {
    if (is_second ? row->length == 0 : row->second > 0)
        return fail(error, ERROR_BAD_DATASET, "%.100s[%zu] is %d, and the types must be a run of 0 and then a run of 1",
                    encoder->values[ROW_TOKEN_TYPE_IDS].name, index, is_second);
    if (is_second && !row->second)
        row->second = row->length;
    return true;
}

bool row_encode_labelled_ids(RowEncoder *encoder, EncodedRow *row, Error *error) {
    Track ids = {.field = ROW_INPUT_IDS}, attention = {.field = ROW_ATTENTION_MASK},
          types = {.field = ROW_TOKEN_TYPE_IDS};
    if (!start_track(encoder, &ids, error))
        return false;
    size_t count = json_items_count(ids.items);
    if (!start_beside(encoder, &attention, count, error) || !start_beside(encoder, &types, count, error))
        return false;
    bool has_types = types.items.at;
    for (size_t index = 0; json_items_next(&ids.items); index++) {
        bool attended = true, is_second = has_types;
        if (!apply_mask(encoder, &attention, index, &attended, error) ||
            !apply_mask(encoder, &types, index, &is_second, error))
            return false;
        if (!attended) // padding
            continue;
        int32_t id;
        if (!read_id(encoder, &ids, index, &id, error))
            return false;
        if ((row->truncated = row->length == encoder->most_tokens))
            continue;
        if (!take_type(encoder, is_second, index, row, error))
            return false;
        buffer_append(&encoder->ids, &id, sizeof id);
        row->length++;
    }
    row->ids = (const int32_t *)encoder->ids.data;
    return !encoder->ids.failed || fail_memory(error);
}
