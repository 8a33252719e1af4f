#include "runtime/model/layers/builder.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char text[TENSOR_NAME_SIZE - sizeof ".lora_A.weight"];
} FullName;

static FullName full_name(const NetworkBuilder *builder, const char *module) {
    FullName name;
    snprintf(name.text, sizeof name.text, "%s%s", builder->scope, module);
    return name;
}

static const Anatomy *anatomy_of(const NetworkBuilder *builder) {
    return builder->layout->config.family->anatomy;
}

static int most_buffers(const NetworkBuilder *builder) {
    return 1 + builder->layout->config.layer_count * MAX_BLOCK_BUFFERS;
}

bool builder_start(NetworkBuilder *builder) {
    size_t stages = (size_t)builder->layout->config.layer_count + 2;
    builder->layout->tensors = calloc(stages * MAX_TENSORS_PER_STAGE, sizeof(Tensor));
    *builder->buffers = (BufferTable){calloc((size_t)most_buffers(builder), sizeof(BufferRequest)), .count = 1};
    snprintf(builder->scope, sizeof builder->scope, "%s", anatomy_of(builder)->prefix);
    return (builder->layout->tensors && builder->buffers->requests) || fail_memory(builder->error);
}

static void enter_stage(NetworkBuilder *builder) {
    builder->stage++;
    builder->stage_tensors = 0;
}

void builder_enter_block(NetworkBuilder *builder, int layer) {
    const Anatomy *anatomy = anatomy_of(builder);
    enter_stage(builder);
    builder->layer = layer;
    builder->block_buffers = 0;
    snprintf(builder->scope, sizeof builder->scope, "%s%s.%d.", anatomy->prefix, anatomy->layers, layer);
}

// Further buffers count as the last block's, since they are in use together with them.
void builder_leave_blocks(NetworkBuilder *builder) {
    enter_stage(builder);
    snprintf(builder->scope, sizeof builder->scope, "%s", anatomy_of(builder)->prefix);
}

void builder_enter_sublayer(NetworkBuilder *builder) {
    builder->scratch_buffers = 0;
}

void builder_leave_body(NetworkBuilder *builder) {
    builder->scope[0] = '\0';
}

bool builder_trains(const NetworkBuilder *builder, const char *module) {
    return !builder->lora || lora_selection_saves(builder->lora, full_name(builder, module).text);
}

bool builder_adapts(const NetworkBuilder *builder, const char *module) {
    return !builder_trains(builder, module) && lora_selection_adapts(builder->lora, full_name(builder, module).text);
}

Tensor *builder_add_tensor(NetworkBuilder *builder, const char *module, const char *role, Tensor shape) {
    Layout *layout = builder->layout;
    bool fits = builder->stage_tensors++ < MAX_TENSORS_PER_STAGE;
    Tensor *tensor = fits ? &layout->tensors[layout->tensor_count++] : &builder->overflow;
    *tensor = shape;
    snprintf(tensor->name, sizeof tensor->name, "%s.%s", full_name(builder, module).text, role);
    tensor->trainable = shape.is_adapter || builder_trains(builder, module);
    tensor->stage = builder->stage;
    if (!fits)
        builder_fail(builder, ERROR_INTERNAL, "", "%s is beyond the limit of %d tensors in a stage", tensor->name,
                     MAX_TENSORS_PER_STAGE);
    return tensor;
}

static BufferId add_request(NetworkBuilder *builder, int width, bool is_fp32, Lifetime lifetime) {
    BufferTable *table = builder->buffers;
    bool is_scratch = lifetime == LIFETIME_SCRATCH;
    int slot = is_scratch ? builder->scratch_buffers++ : builder->block_buffers++;
    if (slot >= (is_scratch ? MAX_SCRATCH_BUFFERS : MAX_BLOCK_BUFFERS) || table->count == most_buffers(builder)) {
        builder_fail(builder, ERROR_INTERNAL, "", "layer %d is beyond the limit of buffers", builder->layer);
        return NO_BUFFER;
    }
    table->requests[table->count] = (BufferRequest){width, is_fp32, lifetime, builder->layer, slot};
    return table->count++;
}

BufferId builder_add_buffer(NetworkBuilder *builder, int width, Lifetime lifetime) {
    return add_request(builder, width, false, lifetime);
}

BufferId builder_add_floats(NetworkBuilder *builder, int width, Lifetime lifetime) {
    return add_request(builder, width, true, lifetime);
}
