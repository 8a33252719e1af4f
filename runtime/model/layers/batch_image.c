#include "runtime/model/layers/batch_image.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"

int32_t *image_take(BatchImage *image, int64_t count, const int32_t **on_device) {
    size_t offset = image->count;
    image->count += (size_t)round_up(count, IMAGE_ALIGNMENT);
    *on_device = image->device + offset;
    return image->host + offset;
}

const int32_t *image_add_copy(BatchImage *image, const int32_t *values, int count) {
    const int32_t *on_device;
    memcpy(image_take(image, count, &on_device), values, count * sizeof *values);
    return on_device;
}

const int32_t *image_on_host(const BatchImage *image, const int32_t *on_device) {
    return image->host + (on_device - image->device);
}

// A counting sort.
RowGroups image_add_groups(BatchImage *image, const int32_t *row_keys, int count, int skipped, int32_t *group_of) {
    RowGroups groups = {0};
    const int32_t *key_of_row = image_on_host(image, row_keys);
    int32_t *keys = image_take(image, count, &groups.keys), *rows = image_take(image, count, &groups.rows);
    int32_t *starts = image_take(image, count + 1, &groups.starts);
    for (int row = 0; row < count; row++) {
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
    for (int row = count - 1; row >= 0; row--)
        if (key_of_row[row] != skipped)
            rows[--starts[group_of[key_of_row[row]]]] = row;
    for (int group = 0; group < groups.count; group++)
        group_of[keys[group]] = -1;
    return groups;
}
