#include "runtime/model/weights/layout.h"

#include <stdlib.h>

enum { ALIGNMENT = 128 }; // elements: 256 bytes in the narrowest type

// At least, so that a collective's fixed cost is small beside its transfer. Tests of tiny models build with less.
#ifndef LAYOUT_BUCKET_ELEMENTS
#define LAYOUT_BUCKET_ELEMENTS (1 << 23)
#endif

// Places the tensor at or after byte `end` of its buffer, and returns the new end.
static int64_t place(Tensor *tensor, int64_t end) {
    int64_t size = (int64_t)dtype_size(tensor->storage);
    tensor->byte_offset = tensor->follows ? end : round_up(end, ALIGNMENT * size);
    tensor->offset = tensor->trainable ? tensor->byte_offset / size : 0;
    return tensor->byte_offset + size * tensor_padded_rows(tensor) * tensor->columns;
}

// Trainable tensors are all of one type, whose elements have that size.
static void place_bucket(Layout *layout, int first, int last, int64_t size, int world) {
    Bucket *bucket = &layout->buckets[layout->bucket_count++];
    *bucket = (Bucket){.offset = layout->trainable_count, .first_stage = layout->tensors[first].stage};
    int64_t end = layout->trainable_bytes;
    for (int decays = 1; decays >= 0; decays--) {
        end = round_up(end, ALIGNMENT * size);
        bucket->decayed = end / size - bucket->offset;
        for (int i = first; i <= last; i++)
            if (layout->tensors[i].trainable && layout->tensors[i].decays == decays)
                end = place(&layout->tensors[i], end);
    }
    bucket->count = round_up(end / size - bucket->offset, (int64_t)world * ALIGNMENT);
    layout->trainable_count += bucket->count;
    layout->trainable_bytes += bucket->count * size;
}

bool layout_place(Layout *layout, DType dtype, int world, Error *error) {
    if (!(layout->buckets = calloc((size_t)layout->config.layer_count + 2, sizeof *layout->buckets)))
        return fail_memory(error);
    for (Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++) {
        tensor->storage = dtype;
        if (!tensor->trainable)
            layout->frozen_bytes = place(tensor, layout->frozen_bytes);
    }

    int64_t pending = 0;
    for (int i = layout->tensor_count - 1, last = i; i >= 0; i--) {
        const Tensor *tensor = &layout->tensors[i];
        pending += tensor->trainable ? tensor_elements(tensor) : 0;
        bool starts_stage = i == 0 || tensor[-1].stage != tensor->stage;
        if (starts_stage && pending >= (i == 0 ? 1 : LAYOUT_BUCKET_ELEMENTS)) {
            place_bucket(layout, i, last, (int64_t)dtype_size(dtype), world);
            last = i - 1;
            pending = 0;
        }
    }
    return true;
}

void layout_free(Layout *layout) {
    free(layout->tensors);
    free(layout->buckets);
    *layout = (Layout){0};
}
