#include "runtime/model/layers/batch.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/model/layers/rope.h"

// Every array of a MicroBatch has at most tokens + 1 elements, and starts on 16 bytes. Keys count as two arrays.
enum { ARRAYS = 20, ARRAY_ALIGNMENT = 4 };

struct BatchBuilder {
    const Layout *layout;
    int tokens, examples;
    int32_t *ids, *labels, *starts;
    BatchEntry *entries;
    int32_t *group_of; // by id or position; -1 between uses
    int32_t *packed;   // the image that is uploaded
    size_t packed_count;
    const int32_t *device;
};

size_t batch_bytes(int capacity) {
    return ARRAYS * (size_t)round_up((int64_t)capacity + 1, ARRAY_ALIGNMENT) * sizeof(int32_t);
}

BatchBuilder *batch_builder_create(const Layout *layout, int capacity, Error *error) {
    BatchBuilder *builder = calloc(1, sizeof *builder);
    size_t keys = (size_t)max_i64(layout->config.vocabulary, (int64_t)layout->config.first_position + capacity + 1),
           slots = (size_t)capacity + 1;
    if (builder && (builder->ids = calloc(slots, sizeof(int32_t))) &&
        (builder->labels = calloc(slots, sizeof(int32_t))) && (builder->starts = calloc(slots, sizeof(int32_t))) &&
        (builder->entries = calloc(slots, sizeof(BatchEntry))) &&
        (builder->group_of = malloc(keys * sizeof(int32_t))) && (builder->packed = calloc(1, batch_bytes(capacity)))) {
        builder->layout = layout;
        memset(builder->group_of, -1, keys * sizeof(int32_t));
        return builder;
    }
    batch_builder_free(builder);
    fail_memory(error);
    return NULL;
}

void batch_builder_free(BatchBuilder *builder) {
    if (!builder)
        return;
    free(builder->ids);
    free(builder->labels);
    free(builder->starts);
    free(builder->entries);
    free(builder->group_of);
    free(builder->packed);
    free(builder);
}

void batch_next(BatchBuilder *builder, int32_t **ids, int32_t **labels) {
    *ids = builder->ids + builder->tokens;
    *labels = builder->labels + builder->tokens;
}

void batch_add(BatchBuilder *builder, BatchEntry entry) {
    builder->entries[builder->examples] = entry;
    builder->starts[++builder->examples] = builder->tokens += entry.length;
}

bool batch_is_valid(const BatchBuilder *builder) {
    const ModelConfig *config = &builder->layout->config;
    bool classifies = builder->layout->classifies;
    for (int row = 0; row < builder->tokens; row++)
        if (builder->ids[row] < 0 || builder->ids[row] >= config->vocabulary ||
            (!classifies && builder->labels[row] >= config->vocabulary))
            return false;
    for (const BatchEntry *entry = builder->entries; classifies && entry < builder->entries + builder->examples;
         entry++)
        if (entry->length < 1 || entry->class_index < 0 || entry->class_index >= config->classes)
            return false;
    return true;
}

// Takes an array from the image. Returns it on the host, and sets its address on the device.
static int32_t *take(BatchBuilder *builder, int64_t count, const int32_t **on_device) {
    size_t offset = builder->packed_count;
    builder->packed_count += (size_t)round_up(count, ARRAY_ALIGNMENT);
    *on_device = builder->device + offset;
    return builder->packed + offset;
}

// A counting sort. Groups come in order of first appearance, and rows whose key is `skipped` are in none.
static RowGroups group_rows(BatchBuilder *builder, const int32_t *key_of_row, int skipped) {
    RowGroups groups = {0};
    int tokens = builder->tokens;
    int32_t *keys = take(builder, tokens, &groups.keys), *rows = take(builder, tokens, &groups.rows);
    int32_t *starts = take(builder, tokens + 1, &groups.starts), *group_of = builder->group_of;
    for (int row = 0; row < tokens; row++) {
        int32_t key = key_of_row[row];
        if (key == skipped)
            continue;
        if (group_of[key] < 0) {
            group_of[key] = groups.count;
            keys[groups.count] = key;
            starts[groups.count++] = 0;
        }
        starts[group_of[key]]++;
    }
    // Sizes become ends; filling each group from its end then turns them into starts.
    starts[groups.count] = 0;
    for (int group = 1; group <= groups.count; group++)
        starts[group] += starts[group - 1];
    for (int row = tokens - 1; row >= 0; row--)
        if (key_of_row[row] != skipped)
            rows[--starts[group_of[key_of_row[row]]]] = row;
    for (int group = 0; group < groups.count; group++)
        group_of[keys[group]] = -1;
    return groups;
}

// Those of each example's first tokens, up to `most` of them.
static const uint64_t *add_dropout_keys(BatchBuilder *builder, int most) {
    const int32_t *on_device;
    int32_t *keys = take(builder, 2 * min_i64(builder->tokens, (int64_t)most * builder->examples), &on_device);
    for (const BatchEntry *entry = builder->entries; entry < builder->entries + builder->examples; entry++)
        for (int position = 0; position < entry->length && position < most; position++, keys += 2) {
            uint64_t key = random_derive(entry->key, (uint64_t)position);
            memcpy(keys, &key, sizeof key);
        }
    return (const uint64_t *)on_device;
}

// The row that stands for a whole example.
static int pooled_row(const BatchBuilder *builder, int example) {
    const ModelConfig *config = &builder->layout->config;
    int begin = builder->starts[example], row = model_is_encoder(config) ? begin : builder->starts[example + 1] - 1;
    while (row > begin && builder->ids[row] == config->filler_token)
        row--;
    return row;
}

static void add_targets(BatchBuilder *builder, MicroBatch *batch) {
    int32_t *rows = take(builder, batch->tokens, &batch->target_rows);
    int32_t *labels = take(builder, batch->tokens, &batch->labels);
    for (int example = 0; example < batch->examples; example++) {
        const BatchEntry *entry = &builder->entries[example];
        bool is_piece = entry->piece.whole_length > 0;
        if (is_piece && entry->piece.first_position + entry->length == entry->piece.whole_length) {
            rows[batch->targets] = builder->starts[example + 1] - 1;
            labels[batch->targets++] = 0;
        }
        if (is_piece)
            continue;
        if (builder->layout->classifies) {
            rows[batch->targets] = pooled_row(builder, example);
            labels[batch->targets++] = entry->class_index;
            continue;
        }
        for (int row = builder->starts[example]; row + 1 < builder->starts[example + 1]; row++)
            if (builder->labels[row + 1] >= 0) {
                rows[batch->targets] = row;
                labels[batch->targets++] = builder->labels[row + 1];
            }
    }
}

// Returns them on the host.
static const int32_t *add_positions(BatchBuilder *builder, MicroBatch *batch) {
    const ModelConfig *config = &builder->layout->config;
    int32_t *positions = take(builder, batch->tokens, &batch->positions);
    int32_t *angle_rows = take(builder, batch->tokens, &batch->angle_rows);
    int uncounted = config->first_position > 0 ? config->padding_token : NO_TOKEN;
    for (int example = 0; example < batch->examples; example++) {
        SequencePiece piece = builder->entries[example].piece;
        int begin = builder->starts[example], end = builder->starts[example + 1];
        int next = config->first_position + piece.first_position;
        int first_angle = rope_first_row(&config->ropes[LAYER_FULL], (int)max_i64(end - begin, piece.whole_length));
        batch->longest = (int)max_i64(batch->longest, end - begin);
        for (int row = begin; row < end; row++) {
            positions[row] = builder->ids[row] == uncounted ? uncounted : next++;
            angle_rows[row] = first_angle + piece.first_position + row - begin;
        }
    }
    return positions;
}

// A model with one type gives it to both texts.
static const int32_t *add_types(BatchBuilder *builder, MicroBatch *batch) {
    int32_t *types = take(builder, batch->tokens, &batch->types), *type = types;
    bool tells_apart = builder->layout->config.token_types > 1;
    for (const BatchEntry *entry = builder->entries; entry < builder->entries + builder->examples; entry++)
        for (int position = 0; position < entry->length; position++)
            *type++ = tells_apart && entry->second > 0 && position >= entry->second;
    return types;
}

static void add_slots(BatchBuilder *builder, MicroBatch *batch) {
    int32_t *slot = take(builder, batch->tokens, &batch->slots);
    batch->is_thin = builder->entries->piece.is_thin;
    for (const BatchEntry *entry = builder->entries; entry < builder->entries + builder->examples; entry++) {
        batch->furthest = (int)max_i64(batch->furthest, entry->piece.first_position + entry->length - 1);
        for (int row = 0; row < entry->length; row++)
            *slot++ = entry->piece.slot;
    }
}

static bool trains(const Tensor *table) {
    return table && table->trainable;
}

MicroBatch batch_upload(BatchBuilder *builder, Backend *backend, void *device, bool training) {
    const Layout *layout = builder->layout;
    MicroBatch batch = {.tokens = builder->tokens, .examples = builder->examples};
    builder->device = device;
    builder->packed_count = 0;
    memcpy(take(builder, batch.tokens, &batch.ids), builder->ids, batch.tokens * sizeof(int32_t));
    memcpy(take(builder, batch.examples + 1, &batch.starts), builder->starts, (batch.examples + 1) * sizeof(int32_t));
    const int32_t *positions = add_positions(builder, &batch);
    const int32_t *types = layout->type_embedding ? add_types(builder, &batch) : NULL;
    add_targets(builder, &batch);
    if (batch.examples > 0 && builder->entries->piece.whole_length > 0)
        add_slots(builder, &batch);
    if (training) {
        batch.dropout_keys = add_dropout_keys(builder, batch.longest);
        if (model_is_encoder(&layout->config))
            batch.target_keys = add_dropout_keys(builder, 1);
        if (trains(layout->embedding) || trains(layout->layer_embedding))
            batch.by_id = group_rows(builder, builder->ids, layout_padding_row(layout, layout->embedding));
        if (trains(layout->position_embedding))
            batch.by_position = group_rows(builder, positions, layout_padding_row(layout, layout->position_embedding));
        if (types && trains(layout->type_embedding))
            batch.by_type = group_rows(builder, types, NO_TOKEN);
    }
    backend->ops->upload(backend, device, builder->packed, builder->packed_count * sizeof(int32_t));
    builder->tokens = builder->examples = 0;
    return batch;
}
