#include "runtime/model/layers/batch.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/model/layers/batch_image.h"
#include "runtime/model/layers/prefix_tree.h"
#include "runtime/model/layers/rope.h"

// Every array of a MicroBatch has at most tokens + 1 elements. Keys count as two arrays.
enum { ARRAYS = 24 };

struct BatchBuilder {
    const Layout *layout;
    int tokens, examples;
    int32_t *ids, *labels, *starts; // of the whole examples
    BatchEntry *entries;
    PrefixTree tree;
    int32_t *computed_targets; // by the whole examples' targets
    int32_t *latest;           // the last group or target that has an id, position or row; -1 between uses
    BatchImage image;
};

size_t batch_bytes(int capacity) {
    return ARRAYS * (size_t)round_up((int64_t)capacity + 1, IMAGE_ALIGNMENT) * sizeof(int32_t);
}

BatchBuilder *batch_builder_create(const Layout *layout, int capacity, Error *error) {
    BatchBuilder *builder = calloc(1, sizeof *builder);
    size_t keys = (size_t)max_i64(layout->config.vocabulary, (int64_t)layout->config.first_position + capacity + 1),
           slots = (size_t)capacity + 1;
    if (builder && (builder->ids = calloc(slots, sizeof(int32_t))) &&
        (builder->labels = calloc(slots, sizeof(int32_t))) && (builder->starts = calloc(slots, sizeof(int32_t))) &&
        (builder->entries = calloc(slots, sizeof(BatchEntry))) &&
        (builder->tree.row_starts = calloc(slots, sizeof(int32_t))) &&
        (builder->tree.row_of = calloc(slots, sizeof(int32_t))) &&
        (builder->computed_targets = calloc(slots, sizeof(int32_t))) &&
        (builder->latest = malloc(keys * sizeof(int32_t))) &&
        (builder->image.host = calloc(1, batch_bytes(capacity)))) {
        builder->layout = layout;
        memset(builder->latest, -1, keys * sizeof(int32_t));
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
    free(builder->tree.row_starts);
    free(builder->tree.row_of);
    free(builder->computed_targets);
    free(builder->latest);
    free(builder->image.host);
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

// Rows

// Where the example's first position is in the tables of rotary positions, which may depend on its length.
static int first_angle_row(const BatchBuilder *builder, int example) {
    const BatchEntry *entry = &builder->entries[example];
    int length = (int)max_i64(entry->length, entry->piece.whole_length);
    return rope_first_row(&builder->layout->config.ropes[LAYER_FULL], length) + entry->piece.first_position;
}

static bool rotates_as_the_one_before(const void *builder, int example) {
    return first_angle_row(builder, example) == first_angle_row(builder, example - 1);
}

// Returns the number of rows.
static int grow_tree(BatchBuilder *builder, bool shares) {
    TreeExamples examples = {.count = builder->examples,
                             .ids = builder->ids,
                             .starts = builder->starts,
                             .may_share = shares ? rotates_as_the_one_before : NULL,
                             .context = builder};
    return prefix_tree_grow(builder->tree, examples);
}

static int shared_tokens(const BatchBuilder *builder, int example) {
    const int32_t *own_rows = builder->tree.row_starts + example;
    return builder->entries[example].length - (own_rows[1] - own_rows[0]);
}

static void add_tokens(BatchBuilder *builder, MicroBatch *batch) {
    const ModelConfig *config = &builder->layout->config;
    int32_t *ids = image_take(&builder->image, batch->tokens, &batch->ids);
    int32_t *positions = image_take(&builder->image, batch->tokens, &batch->positions);
    int32_t *angle_rows = image_take(&builder->image, batch->tokens, &batch->angle_rows);
    int uncounted = config->first_position > 0 ? config->padding_token : NO_TOKEN;
    for (int example = 0, row = 0; example < batch->examples; example++) {
        const BatchEntry *entry = &builder->entries[example];
        int position = shared_tokens(builder, example), first_angle = first_angle_row(builder, example);
        int next = config->first_position + entry->piece.first_position + position;
        for (; position < entry->length; position++, row++) {
            ids[row] = builder->ids[builder->starts[example] + position];
            positions[row] = ids[row] == uncounted ? uncounted : next++;
            angle_rows[row] = first_angle + position;
        }
        batch->longest = (int)max_i64(batch->longest, entry->length);
    }
    batch->starts = image_add_copy(&builder->image, builder->tree.row_starts, batch->examples + 1);
}

// A model with one type gives it to both texts.
static void add_types(BatchBuilder *builder, MicroBatch *batch) {
    int32_t *type = image_take(&builder->image, batch->tokens, &batch->types);
    bool tells_apart = builder->layout->config.token_types > 1;
    for (const BatchEntry *entry = builder->entries; entry < builder->entries + builder->examples; entry++)
        for (int position = 0; position < entry->length; position++)
            *type++ = tells_apart && entry->second > 0 && position >= entry->second;
}

static void add_slots(BatchBuilder *builder, MicroBatch *batch) {
    int32_t *slot = image_take(&builder->image, batch->tokens, &batch->slots);
    batch->is_thin = builder->entries->piece.is_thin;
    for (const BatchEntry *entry = builder->entries; entry < builder->entries + builder->examples; entry++) {
        batch->furthest = (int)max_i64(batch->furthest, entry->piece.first_position + entry->length - 1);
        for (int row = 0; row < entry->length; row++)
            *slot++ = entry->piece.slot;
    }
}

// Targets

typedef struct {
    MicroBatch *batch;
    int32_t *rows, *labels;
    float *counts;
} TargetList;

// Examples that agree come together, so it is enough to compare with the row's latest target. A classifier's stay
// apart, since each has its logits read.
static void add_target(BatchBuilder *builder, TargetList list, int token, int32_t label) {
    int32_t row = builder->tree.row_of[token], *target = &builder->latest[row];
    if (*target < 0 || list.labels[*target] != label || builder->layout->classifies) {
        *target = list.batch->targets++;
        list.rows[*target] = row;
        list.labels[*target] = label;
        list.counts[*target] = 0;
    }
    list.counts[*target]++;
    builder->computed_targets[list.batch->whole.targets++] = *target;
}

// The token that stands for a whole example.
static int pooled_token(const BatchBuilder *builder, int example) {
    const ModelConfig *config = &builder->layout->config;
    int begin = builder->starts[example], token = model_is_encoder(config) ? begin : builder->starts[example + 1] - 1;
    while (token > begin && builder->ids[token] == config->filler_token)
        token--;
    return token;
}

static void add_targets_of(BatchBuilder *builder, TargetList list, int example) {
    const BatchEntry *entry = &builder->entries[example];
    int last = builder->starts[example + 1] - 1;
    if (entry->piece.whole_length > 0) {
        if (entry->piece.first_position + entry->length == entry->piece.whole_length)
            add_target(builder, list, last, 0);
    } else if (builder->layout->classifies) {
        add_target(builder, list, pooled_token(builder, example), entry->class_index);
    } else {
        for (int token = builder->starts[example]; token < last; token++)
            if (builder->labels[token + 1] >= 0)
                add_target(builder, list, token, builder->labels[token + 1]);
    }
}

static void add_targets(BatchBuilder *builder, MicroBatch *batch) {
    const int32_t *counts;
    TargetList list = {.batch = batch};
    list.rows = image_take(&builder->image, builder->tokens, &batch->target_rows);
    list.labels = image_take(&builder->image, builder->tokens, &batch->labels);
    list.counts = (float *)image_take(&builder->image, builder->tokens, &counts);
    batch->target_counts = (const float *)counts;
    batch->whole.computed_targets = builder->computed_targets;
    for (int example = 0; example < batch->examples; example++)
        add_targets_of(builder, list, example);
    for (int target = 0; target < batch->targets; target++)
        builder->latest[list.rows[target]] = -1;
}

// Training

static void add_dropout_keys(BatchBuilder *builder, MicroBatch *batch) {
    const int32_t *of_rows, *of_targets, *target_rows = image_on_host(&builder->image, batch->target_rows);
    uint64_t *keys = (uint64_t *)image_take(&builder->image, 2 * (int64_t)batch->tokens, &of_rows), *key = keys;
    uint64_t *target_keys = (uint64_t *)image_take(&builder->image, 2 * (int64_t)batch->targets, &of_targets);
    for (const BatchEntry *entry = builder->entries; entry < builder->entries + builder->examples; entry++)
        for (int position = 0; position < entry->length; position++)
            *key++ = random_derive(entry->key, (uint64_t)position);
    for (int target = 0; target < batch->targets; target++)
        target_keys[target] = keys[target_rows[target]];
    batch->dropout_keys = (const uint64_t *)of_rows;
    batch->target_keys = (const uint64_t *)of_targets;
}

static bool trains(const Tensor *table) {
    return table && table->trainable;
}

static RowGroups group_rows(BatchBuilder *builder, const int32_t *row_keys, int count, int skipped) {
    return image_add_groups(&builder->image, row_keys, count, skipped, builder->latest);
}

// For each gather of the forward pass, what its gradient is scattered by.
static void add_groups(BatchBuilder *builder, MicroBatch *batch) {
    const Layout *layout = builder->layout;
    int rows = batch->tokens;
    batch->targets_by_row = group_rows(builder, batch->target_rows, batch->targets, NO_TOKEN);
    if (batch->whole.rows)
        batch->whole.by_row = group_rows(builder, batch->whole.rows, batch->whole.tokens, NO_TOKEN);
    if (trains(layout->embedding) || trains(layout->layer_embedding))
        batch->by_id = group_rows(builder, batch->ids, rows, layout_padding_row(layout, layout->embedding));
    if (trains(layout->position_embedding))
        batch->by_position =
            group_rows(builder, batch->positions, rows, layout_padding_row(layout, layout->position_embedding));
    if (trains(layout->type_embedding))
        batch->by_type = group_rows(builder, batch->types, rows, NO_TOKEN);
}

MicroBatch batch_upload(BatchBuilder *builder, Backend *backend, void *device, BatchUse use) {
    bool has_pieces = builder->examples > 0 && builder->entries->piece.whole_length > 0;
    MicroBatch batch = {
        .tokens = grow_tree(builder, use.shares), .examples = builder->examples, .whole.tokens = builder->tokens};
    builder->image = (BatchImage){.host = builder->image.host, .device = device};
    add_tokens(builder, &batch);
    add_targets(builder, &batch);
    if (batch.tokens < batch.whole.tokens) {
        batch.whole.starts = image_add_copy(&builder->image, builder->starts, batch.examples + 1);
        batch.whole.rows = image_add_copy(&builder->image, builder->tree.row_of, builder->tokens);
    }
    if (builder->layout->type_embedding)
        add_types(builder, &batch);
    if (has_pieces)
        add_slots(builder, &batch);
    if (use.drops)
        add_dropout_keys(builder, &batch);
    if (use.trains)
        add_groups(builder, &batch);
    backend->ops->upload(backend, device, builder->image.host, builder->image.count * sizeof(int32_t));
    builder->tokens = builder->examples = 0;
    return batch;
}
