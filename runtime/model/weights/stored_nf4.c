#include "runtime/model/weights/stored_nf4.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/json.h"

// Follows the matrix's name, and is followed by the kind of codes. That tensor holds JSON text.
#define STATE_ENDING ".quant_state.bitsandbytes__"

enum { MAX_NAME_BYTES = 512, MAX_STATE_BYTES = 4096 };

// Keeps the first error.
typedef struct {
    TensorSet *set;
    bool *is_part; // [set->count]
    char name[MAX_NAME_BYTES];
    Error *error;
    bool failed;
} PartFinder;

static StoredTensor *find_part(PartFinder *self, const char *ending, int64_t bytes) {
    char name[2 * MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", self->name, ending);
    StoredTensor *part = (StoredTensor *)tensor_set_find(self->set, name);
    if (part && part->bytes == bytes)
        return part;
    if (!self->failed && part)
        error_set(self->error, ERROR_BAD_MODEL, "the tensor %s has %lld bytes, but its 4-bit matrix needs %lld", name,
                  (long long)part->bytes, (long long)bytes);
    else if (!self->failed)
        error_set(self->error, ERROR_BAD_MODEL, "the weights lack the tensor %s, a part of a 4-bit matrix", name);
    self->failed = true;
    return NULL;
}

static const void *take_part(PartFinder *self, const char *ending, int64_t count, bool of_floats) {
    const StoredTensor *part = find_part(self, ending, of_floats ? count * (int64_t)sizeof(float) : count);
    if (!part || self->failed)
        return NULL;
    if ((self->failed = of_floats ? !part->is_float || part->dtype != DTYPE_F32 : part->rows * part->columns != count))
        error_set(self->error, ERROR_BAD_MODEL, "the tensor %s is not of %s", part->name, of_floats ? "fp32" : "bytes");
    self->is_part[part - self->set->tensors] = true;
    return part->data;
}

static int64_t extent(const cJSON *shape, int axis) {
    const cJSON *size = cJSON_GetArrayItem(shape, axis);
    return json_is_integer(size) && size->valuedouble >= 1 && size->valuedouble <= INT32_MAX ? size->valueint : 0;
}

static bool unite_matrix(PartFinder *self, const cJSON *state) {
    const cJSON *shape = json_get(state, "shape"), *offset = json_get(state, "nested_offset");
    int64_t rows = extent(shape, 0), columns = extent(shape, 1), blocks = divide_up(rows * columns, NF4_BLOCK);
    if (cJSON_GetArraySize(shape) != 2 || blocks == 0 || (offset && !cJSON_IsNumber(offset)))
        return fail(self->error, ERROR_BAD_MODEL, "the quant_state of %s lacks a valid shape or offset", self->name);
    if (json_integer(state, "blocksize", 0) != NF4_BLOCK ||
        (offset && json_integer(state, "nested_blocksize", 0) != NF4_GROUP))
        return fail(self->error, ERROR_BAD_MODEL,
                    "%s is not quantized in blocks of %d, with scales in groups of %d; other sizes are not implemented",
                    self->name, NF4_BLOCK, NF4_GROUP);
    StoredTensor *codes = find_part(self, "", divide_up(rows * columns, 2));
    Nf4 values = {.book = take_part(self, ".quant_map", NF4_CODES, true),
                  .scales = take_part(self, ".absmax", blocks, !offset)};
    if (offset) {
        values.scale_book = take_part(self, ".nested_quant_map", NF4_SCALE_CODES, true);
        values.group_scales = take_part(self, ".nested_absmax", divide_up(blocks, NF4_GROUP), true);
    }
    if (self->failed)
        return false;
    StoredNf4 *nf4 = malloc(sizeof *nf4);
    if (!nf4)
        return fail_memory(self->error);
    values.codes = (const uint8_t *)codes->data;
    values.scale_offset = &nf4->scale_offset;
    *nf4 = (StoredNf4){values, offset ? (float)offset->valuedouble : 0};
    *codes = (StoredTensor){.name = codes->name,
                            .data = codes->data,
                            .bytes = codes->bytes,
                            .is_float = true,
                            .file = codes->file,
                            .nf4 = nf4,
                            .dimensions = 2,
                            .shape = {rows, columns},
                            .rows = rows,
                            .columns = columns,
                            .row_stride = columns,
                            .column_stride = 1};
    return true;
}

static bool unite_by_state(PartFinder *self, const StoredTensor *state, const char *ending) {
    const char *kind = ending + strlen(STATE_ENDING);
    snprintf(self->name, sizeof self->name, "%.*s", (int)(ending - state->name), state->name);
    if (strcmp(kind, "nf4") != 0)
        return fail(self->error, ERROR_BAD_MODEL, "%s is quantized to %.16s, and only nf4 is implemented", self->name,
                    kind);
    if (state->bytes == 0 || state->bytes > MAX_STATE_BYTES || ending - state->name >= MAX_NAME_BYTES)
        return fail(self->error, ERROR_BAD_MODEL,
                    "the quant_state of %s cannot be read: 4-bit weights must be in safetensors files", self->name);
    cJSON *json = json_parse(state->data, (size_t)state->bytes, JSON_MAX_DEPTH, self->error);
    bool united = json ? unite_matrix(self, json)
                       : fail_within(self->error, ERROR_BAD_MODEL, "the quant_state of %s is damaged", self->name);
    cJSON_Delete(json);
    self->is_part[state - self->set->tensors] = true;
    return united;
}

static void drop_parts(TensorSet *set, const bool *is_part) {
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++)
        if (is_part[i])
            stored_tensor_free(&set->tensors[i]);
        else
            set->tensors[kept++] = set->tensors[i];
    set->count = kept;
}

bool stored_nf4_unite(TensorSet *set, Error *error) {
    PartFinder self = {set, calloc(set->count + 1, sizeof(bool)), .error = error};
    bool united = self.is_part || fail_memory(error);
    for (size_t i = 0; united && i < set->count; i++) {
        const char *ending = strstr(set->tensors[i].name, STATE_ENDING);
        united = !ending || unite_by_state(&self, &set->tensors[i], ending);
    }
    if (united)
        drop_parts(set, self.is_part);
    free(self.is_part);
    return united;
}

bool stored_nf4_any(const TensorSet *set) {
    for (size_t i = 0; set && i < set->count; i++)
        if (set->tensors[i].nf4)
            return true;
    return false;
}
