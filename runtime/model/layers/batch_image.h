// A micro-batch's arrays, built one after another on the host so that one transfer uploads them all.
#pragma once

#include "runtime/device/backend.h"

enum { IMAGE_ALIGNMENT = 4 }; // in elements: each array starts on 16 bytes

typedef struct {
    int32_t *host;
    const int32_t *device; // where it will be
    size_t count;
} BatchImage;

// Returns a new array on the host, and sets its address on the device.
int32_t *image_take(BatchImage *image, int64_t count, const int32_t **on_device);
// Returns the address on the device.
const int32_t *image_add_copy(BatchImage *image, const int32_t *values, int count);
// An array of the image, by its address on the device.
const int32_t *image_on_host(const BatchImage *image, const int32_t *on_device);

// Adds three arrays that group rows by `row_keys`, which is in the image. Groups come in order of first appearance, and
// rows whose key is `skipped` are in none. `group_of` has an element for each key, which is -1 before and after.
RowGroups image_add_groups(BatchImage *image, const int32_t *row_keys, int count, int skipped, int32_t *group_of);
