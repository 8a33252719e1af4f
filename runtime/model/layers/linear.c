#include "runtime/model/layers/linear.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"

// Tensors and buffers

static void divide_outputs(Linear *linear, const LinearPlan *plan) {
    bool fused = !plan->modules[1];
    for (int part = 0; part < MAX_MERGED_MODULES && plan->parts[part]; part++) {
        if (part == 0 || !fused)
            linear->modules[linear->module_count++].first_output = linear->outputs;
        linear->modules[linear->module_count - 1].outputs += plan->parts[part];
        linear->outputs += plan->parts[part];
    }
}

static void add_adapter(NetworkBuilder *builder, const char *module, Tensor *weight, Tensor *bias, int inputs,
                        int outputs) {
    int rank = builder->layout->lora_rank;
    Tensor a = matrix_shape(rank, inputs, START_UNIFORM, 1 / sqrtf((float)inputs));
    Tensor b = matrix_shape(outputs, rank, START_ZEROS, 0);
    a.is_adapter = b.is_adapter = true;
    weight->lora_a = builder_add_tensor(builder, module, "lora_A.weight", a);
    weight->lora_b = builder_add_tensor(builder, module, "lora_B.weight", b);
    weight->is_wrapped = true;
    if (bias)
        bias->is_wrapped = true;
}

static void add_tensors(NetworkBuilder *builder, Linear *linear, const LinearPlan *plan) {
    Tensor *weights[MAX_MERGED_MODULES] = {0}, *biases[MAX_MERGED_MODULES] = {0};
    int count = linear->module_count;
    for (int i = 0; i < count; i++) {
        int inputs = linear->inputs, outputs = linear->modules[i].outputs;
        Tensor shape = builder->layout->input_major ? matrix_shape(inputs, outputs, START_NORMAL, plan->deviation)
                                                    : matrix_shape(outputs, inputs, START_NORMAL, plan->deviation);
        shape.is_linear = true;
        shape.is_optional = plan->is_optional;
        shape.follows = i > 0;
        linear->modules[i].weight = weights[i] = builder_add_tensor(builder, plan->modules[i], "weight", shape);
        if (weights[i]->trainable != weights[0]->trainable)
            builder_fail(builder, ERROR_BAD_MODEL, "lora.modules_to_save",
                         "%s and %s are computed as one product, so modules_to_save must name both or neither",
                         plan->modules[0], plan->modules[i]);
    }
    for (int i = 0; plan->bias && i < count; i++) {
        Tensor shape = vector_shape(linear->modules[i].outputs, START_ZEROS);
        shape.is_optional = plan->is_optional;
        shape.follows = i > 0;
        biases[i] = builder_add_tensor(builder, plan->modules[i], "bias", shape);
    }
    for (int i = 0; i < count; i++)
        if (builder_adapts(builder, plan->modules[i]))
            add_adapter(builder, plan->modules[i], weights[i], biases[i], linear->inputs, linear->modules[i].outputs);
    linear->weight = weights[0];
    linear->bias = biases[0];
}

static void add_buffers(NetworkBuilder *builder, Linear *linear, const LinearPlan *plan) {
    const Layout *layout = builder->layout;
    bool saved = plan->saves_input;
    for (int i = 0; i < linear->module_count; i++)
        saved = saved || linear->modules[i].weight->trainable || linear->modules[i].weight->lora_a;
    linear->input = builder_add_buffer(builder, linear->inputs, saved ? LIFETIME_SAVED : LIFETIME_FORWARD);
    builder->buffers->widest_input = (int)max_i64(builder->buffers->widest_input, linear->inputs);
    // A module without an adapter asks too, so that the slots after it are the same in every block.
    for (int i = 0; layout->has_lora && i < linear->module_count; i++) {
        LinearModule *module = &linear->modules[i];
        module->low_rank =
            builder_add_buffer(builder, layout->lora_rank, module->weight->lora_a ? LIFETIME_SAVED : LIFETIME_FORWARD);
        module->dropout = builder_add_dropout(builder, layout->lora_dropout, plan->site + i);
    }
}

Linear linear_add(NetworkBuilder *builder, LinearPlan plan) {
    Linear linear = {.inputs = plan.inputs};
    divide_outputs(&linear, &plan);
    add_tensors(builder, &linear, &plan);
    add_buffers(builder, &linear, &plan);
    // A decoder's last MLP is too little to matter, and costs set the order of rows, and so a released job's rounding.
    bool is_per_target = builder->only_targets && model_is_encoder(&builder->layout->config);
    *(is_per_target ? &builder->cost->per_target : &builder->cost->per_token) += (double)linear.inputs * linear.outputs;
    return linear;
}

// Products

typedef struct {
    const void *data;
    int stride;
    bool transposed;
    const PackedMatrix *packed; // only for a product's second operand
} Operand;

typedef struct {
    int m, n, k;
} Extent;

static Operand plain(const void *data, int stride) {
    return (Operand){.data = data, .stride = stride};
}

static Operand transposed(Operand operand) {
    return (Operand){operand.data, operand.stride, !operand.transposed, operand.packed};
}

static Operand stored(const Pass *pass, const Tensor *tensor) {
    return plain(pass_values(pass, tensor), tensor->columns);
}

// Completes `op` with its operands and runs it.
static void multiply(const Pass *pass, Operand a, Operand b, Extent extent, Matmul op) {
    op.a = a.data, op.a_stride = a.stride, op.transpose_a = a.transposed;
    op.b = b.data, op.b_stride = b.stride, op.transpose_b = b.transposed;
    op.packed_b = b.packed, op.expanded = pass->activations->expanded;
    op.m = extent.m, op.n = extent.n, op.k = extent.k;
    pass_multiply(pass, &op);
}

// The gradient of a matrix of `rows` rows += alpha * left' right, summed over tokens.
static void add_gradient(const Pass *pass, const Tensor *tensor, int rows, Operand left, Operand right, float alpha) {
    multiply(pass, transposed(left), right, (Extent){rows, tensor->columns, pass->batch.tokens},
             (Matmul){.out = pass_grads(pass, tensor),
                      .out_stride = tensor->columns,
                      .accumulate = true,
                      .out_f32 = true,
                      .alpha = alpha});
}

_Static_assert((int)MAX_MERGED_MODULES <= (int)MAX_PACKED_PARTS, "each module is a part");

// The weight as [inputs, outputs]. `room` starts zeroed.
static Operand weight_of(const Pass *pass, const Linear *linear, PackedMatrix *room) {
    bool is_packed = false;
    for (int i = 0; i < linear->module_count; i++)
        is_packed |= pass_pack(pass, linear->modules[i].weight, room);
    bool is_input_major = pass->layout->input_major && !storage_is_nf4(linear->weight->storage);
    return (Operand){pass_values(pass, linear->weight), room->columns, !is_input_major, is_packed ? room : NULL};
}

static Operand input_of(const Pass *pass, const Linear *linear) {
    return plain(pass_buffer(pass, linear->input), linear->inputs);
}

// Where a module's columns begin in the product's output, or in that one's gradient.
static void *columns_of(const Pass *pass, const LinearModule *module, const void *out) {
    return pass_offset(pass, out, module->first_output);
}

static Operand adapter_input(const Pass *pass, const Linear *linear, const LinearModule *module) {
    Dropout dropout = pass_dropout(pass, module->dropout);
    if (dropout.probability == 0)
        return input_of(pass, linear);
    RUN(pass, dropout, ApplyDropout, .out = pass->activations->dropped, .in = pass_buffer(pass, linear->input),
        .rows = pass->batch.tokens, .width = linear->inputs, .dropout = dropout);
    return plain(pass->activations->dropped, linear->inputs);
}

// Forward

static void adapter_forward(const Pass *pass, const Linear *linear, const LinearModule *module, void *out,
                            bool accumulate) {
    int tokens = pass->batch.tokens, rank = pass->layout->lora_rank;
    void *low_rank = pass_buffer(pass, module->low_rank);
    multiply(pass, adapter_input(pass, linear, module), transposed(stored(pass, module->weight->lora_a)),
             (Extent){tokens, rank, linear->inputs}, (Matmul){.out = low_rank, .out_stride = rank, .alpha = 1});
    if (out)
        multiply(pass, plain(low_rank, rank), transposed(stored(pass, module->weight->lora_b)),
                 (Extent){tokens, module->outputs, rank},
                 (Matmul){.out = columns_of(pass, module, out),
                          .out_stride = linear->outputs,
                          .accumulate = accumulate,
                          .alpha = pass->layout->lora_scale});
}

static void adapters_forward(const Pass *pass, const Linear *linear, void *out, bool accumulate) {
    for (int i = 0; i < linear->module_count; i++)
        if (linear->modules[i].weight->lora_a)
            adapter_forward(pass, linear, &linear->modules[i], out, accumulate);
}

static void base_forward(const Pass *pass, const Linear *linear, void *out, bool accumulate) {
    if (out)
        multiply(pass, input_of(pass, linear), weight_of(pass, linear, &(PackedMatrix){0}),
                 (Extent){pass->batch.tokens, linear->outputs, linear->inputs},
                 (Matmul){.out = out,
                          .out_stride = linear->outputs,
                          .bias = pass_values(pass, linear->bias),
                          .accumulate = accumulate,
                          .alpha = 1});
}

// Much of what an adapter adds is under half a unit in the last place of a 16-bit output. Added to the rounded output
// it would be lost, always in the direction that training has moved, so there it goes in before the base's rounding.
void linear_forward(const Pass *pass, const Linear *linear, void *out) {
    int adapters = 0;
    for (int i = 0; i < linear->module_count; i++)
        adapters += linear->modules[i].weight->lora_a != NULL;
    if (adapters == 0 || pass->backend->dtype == DTYPE_F32) {
        base_forward(pass, linear, out, false);
        adapters_forward(pass, linear, out, true);
        return;
    }
    if (out && adapters < linear->module_count)
        pass_zero(pass, out, linear->outputs);
    adapters_forward(pass, linear, out, false);
    base_forward(pass, linear, out, true);
}

// Backward

// Every product goes through the small rank, so no full-size gradient is formed.
static void adapter_backward(const Pass *pass, const Linear *linear, const LinearModule *module, const void *all_d_out,
                             void *d_input) {
    const Activations *activations = pass->activations;
    const Tensor *a = module->weight->lora_a, *b = module->weight->lora_b;
    int tokens = pass->batch.tokens, rank = pass->layout->lora_rank;
    float scale = pass->layout->lora_scale;
    Operand d_out = plain(columns_of(pass, module, all_d_out), linear->outputs);
    Operand d_low_rank = plain(activations->d_low_rank, rank);

    add_gradient(pass, b, module->outputs, d_out, plain(pass_buffer(pass, module->low_rank), rank), scale);
    multiply(pass, d_out, stored(pass, b), (Extent){tokens, rank, module->outputs},
             (Matmul){.out = activations->d_low_rank, .out_stride = rank, .alpha = scale});
    add_gradient(pass, a, rank, d_low_rank, adapter_input(pass, linear, module), 1);
    if (!d_input)
        return;
    Dropout dropout = pass_dropout(pass, module->dropout);
    bool drops = dropout.probability > 0;
    multiply(pass, d_low_rank, stored(pass, a), (Extent){tokens, linear->inputs, rank},
             (Matmul){.out = drops ? activations->dropped : d_input,
                      .out_stride = linear->inputs,
                      .accumulate = !drops,
                      .alpha = 1});
    if (drops)
        RUN(pass, dropout, ApplyDropout, .out = d_input, .in = activations->dropped, .accumulate = true, .rows = tokens,
            .width = linear->inputs, .dropout = dropout);
}

void linear_backward(const Pass *pass, const Linear *linear, const void *d_out, void *d_input) {
    Backend *backend = pass->backend;
    Operand input = input_of(pass, linear), gradient = plain(d_out, linear->outputs);
    if (linear->bias && linear->bias->trainable)
        backend->ops->column_sums(backend, pass_grads(pass, linear->bias), d_out, pass->batch.tokens, linear->outputs);
    if (linear->weight->trainable && pass->layout->input_major)
        add_gradient(pass, linear->weight, linear->inputs, input, gradient, 1);
    else if (linear->weight->trainable)
        add_gradient(pass, linear->weight, linear->outputs, gradient, input, 1);
    if (d_input)
        multiply(pass, gradient, transposed(weight_of(pass, linear, &(PackedMatrix){0})),
                 (Extent){pass->batch.tokens, linear->inputs, linear->outputs},
                 (Matmul){.out = d_input, .out_stride = linear->inputs, .alpha = 1});
    for (int i = 0; i < linear->module_count; i++)
        if (linear->modules[i].weight->lora_a)
            adapter_backward(pass, linear, &linear->modules[i], d_out, d_input);
}
