#include "runtime/model/weights/layout.h"

#include <stdlib.h>

enum { ALIGNMENT = 128 }; // elements: 256 bytes in the narrowest type
enum { FROZEN_ALIGNMENT = ALIGNMENT * sizeof(float) };

// At least, so that a collective's fixed cost is small beside its transfer. Tests of tiny models build with less.
#ifndef LAYOUT_BUCKET_ELEMENTS
#define LAYOUT_BUCKET_ELEMENTS (1 << 23)
#endif

// Places the tensor at or after byte `end` of its buffer, and returns the new end.
static int64_t place(Tensor *tensor, int64_t end, int64_t alignment) {
    bool adjoins = tensor->follows && tensor->storage == tensor[-1].storage && !storage_is_nf4(tensor->storage);
    tensor->byte_offset = adjoins ? end : round_up(end, alignment);
    return tensor->byte_offset + storage_bytes(tensor->storage, (int64_t)tensor_padded_rows(tensor) * tensor->columns);
}

static void place_frozen(Layout *layout) {
    int world = layout->division.world;
    Tensor *tensor = layout->tensors, *end = tensor + layout->tensor_count;
    layout->frozen_bytes = 0;
    for (int stage = 0; stage < layout_stage_count(layout); stage++) {
        int64_t begin = layout->frozen_bytes;
        for (; tensor < end && tensor->stage == stage; tensor++)
            if (!tensor->trainable)
                layout->frozen_bytes = place(tensor, layout->frozen_bytes, FROZEN_ALIGNMENT);
        layout->frozen_bytes = round_up(layout->frozen_bytes, (int64_t)world * FROZEN_ALIGNMENT);
        layout->stages[stage].frozen = (Stretch){begin, layout->frozen_bytes - begin, begin / world};
    }
    layout->frozen_shard_bytes = layout->frozen_bytes / world;
}

static void place_bucket(Layout *layout, int first, int last) {
    int64_t size = (int64_t)dtype_size(layout->dtype), begin = layout->trainable_count, end = begin * size;
    int world = layout->division.world;
    Bucket *bucket = &layout->buckets[layout->bucket_count++];
    for (int decays = 1; decays >= 0; decays--) {
        end = round_up(end, ALIGNMENT * size);
        bucket->decayed = end / size - begin;
        for (Tensor *tensor = &layout->tensors[first]; tensor <= &layout->tensors[last]; tensor++)
            if (tensor->trainable && tensor->decays == decays) {
                end = place(tensor, end, ALIGNMENT * size);
                layout->stages[tensor->stage].bucket = bucket;
            }
    }
    layout->trainable_count = round_up(end / size, (int64_t)world * ALIGNMENT);
    bucket->elements = (Stretch){begin, layout->trainable_count - begin, begin / world};
    bucket->first_stage = layout->tensors[first].stage;
}

static void place_trainable(Layout *layout) {
    int64_t pending = 0, fewest = layout_is_sharded(layout) ? 1 : LAYOUT_BUCKET_ELEMENTS;
    layout->bucket_count = 0;
    layout->trainable_count = 0;
    for (int i = layout->tensor_count - 1, last = i; i >= 0; i--) {
        const Tensor *tensor = &layout->tensors[i];
        if (tensor->trainable) {
            pending += tensor_elements(tensor);
            layout->lowest_trained_stage = tensor->stage;
        }
        bool starts_stage = i == 0 || tensor[-1].stage != tensor->stage;
        if (starts_stage && pending >= (i == 0 ? 1 : fewest)) {
            place_bucket(layout, i, last);
            last = i - 1;
            pending = 0;
        }
    }
    layout->shard_count = layout->trainable_count / layout->division.world;
}

// Neighbouring stages never share one. The tables of tokens, which dwarf a block, have the first to themselves.
static int choose_window(const Layout *layout, int stage) {
    return layout->division.windows == 1 || stage == 0 || stage == layout->head->stage ? 0 : 1 + stage % 2;
}

static Stretch *stretch_of(const Layout *layout, int stage, bool trainable) {
    Stage *entry = &layout->stages[stage];
    return !trainable ? &entry->frozen : entry->bucket ? &entry->bucket->elements : NULL;
}

// Moves each stage's stretch of a buffer to the start of its window, and returns the buffer's new size.
static int64_t move_into_windows(Layout *layout, bool trainable) {
    int64_t starts[MAX_WINDOWS + 1] = {0}, unit = trainable ? (int64_t)dtype_size(layout->dtype) : 1;
    for (int stage = 0; stage < layout_stage_count(layout); stage++) {
        const Stretch *stretch = stretch_of(layout, stage, trainable);
        int64_t *size = &starts[layout->stages[stage].window + 1];
        *size = max_i64(*size, stretch ? stretch->count : 0);
    }
    for (int window = 0; window < MAX_WINDOWS; window++)
        starts[window + 1] += starts[window];
    for (Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        if (tensor->trainable == trainable)
            tensor->byte_offset += unit * (starts[layout->stages[tensor->stage].window] -
                                           stretch_of(layout, tensor->stage, trainable)->offset);
    for (int stage = 0; stage < layout_stage_count(layout); stage++) {
        Stretch *stretch = stretch_of(layout, stage, trainable);
        if (stretch)
            stretch->offset = starts[layout->stages[stage].window];
    }
    return starts[MAX_WINDOWS];
}

static void free_places(Layout *layout) {
    free(layout->stages);
    free(layout->buckets);
}

bool layout_place(Layout *layout, Division division, Error *error) {
    free_places(layout);
    layout->stages = calloc((size_t)layout_stage_count(layout), sizeof *layout->stages);
    layout->buckets = calloc((size_t)layout_stage_count(layout), sizeof *layout->buckets);
    if (!layout->stages || !layout->buckets)
        return fail_memory(error);
    layout->division = division;
    place_frozen(layout);
    place_trainable(layout);
    if (!layout_is_sharded(layout))
        return true;
    for (int stage = 0; stage < layout_stage_count(layout); stage++)
        layout->stages[stage].window = choose_window(layout, stage);
    layout->frozen_bytes = move_into_windows(layout, false);
    layout->trainable_count = move_into_windows(layout, true);
    return true;
}

void layout_freeze(Layout *layout) {
    for (int i = 0; i < layout->tensor_count; i++)
        layout->tensors[i].trainable = false;
}

void layout_free(Layout *layout) {
    free(layout->tensors);
    free_places(layout);
    *layout = (Layout){0};
}

Stretch layout_slice(const Layout *layout, Stretch whole, int rank) {
    int64_t count = whole.count / layout->division.world;
    return (Stretch){whole.offset + rank * count, count, whole.in_shard};
}

Stretch layout_owned_bytes(const Layout *layout, const Tensor *tensor, int rank) {
    Stretch slice = layout_slice(layout, *stretch_of(layout, tensor->stage, tensor->trainable), rank);
    int64_t unit = tensor->trainable ? (int64_t)dtype_size(layout->dtype) : 1, start = slice.offset * unit;
    int64_t begin = max_i64(start, tensor->byte_offset);
    int64_t end = min_i64(start + slice.count * unit, tensor->byte_offset + tensor_bytes(tensor));
    return begin < end ? (Stretch){begin - tensor->byte_offset, end - begin, slice.in_shard * unit + begin - start}
                       : (Stretch){0};
}
