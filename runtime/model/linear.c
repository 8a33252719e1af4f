#include "runtime/model/linear.h"

typedef struct {
    const void *data;
    int stride;
    bool transposed;
} Operand;

typedef struct {
    int m, n, k;
} Extent;

static Operand plain(const void *data, int stride) {
    return (Operand){data, stride, false};
}

static Operand transposed(Operand operand) {
    return (Operand){operand.data, operand.stride, !operand.transposed};
}

static Operand stored(const Pass *pass, const Tensor *tensor) {
    return plain(model_values(pass->model, tensor), tensor->columns);
}

// Completes `op` with its operands and runs it.
static void multiply(const Pass *pass, Operand a, Operand b, Extent extent, Matmul op) {
    op.a = a.data, op.a_stride = a.stride, op.transpose_a = a.transposed;
    op.b = b.data, op.b_stride = b.stride, op.transpose_b = b.transposed;
    op.m = extent.m, op.n = extent.n, op.k = extent.k;
    pass->model->backend->ops->matmul(pass->model->backend, &op);
}

// The gradient of a matrix of `rows` rows += alpha * left' right, summed over tokens.
static void add_gradient(const Pass *pass, const Tensor *tensor, int rows, Operand left, Operand right, float alpha) {
    multiply(pass, transposed(left), right, (Extent){rows, tensor->columns, pass->batch.tokens},
             (Matmul){.out = model_grads(pass->model, tensor),
                      .out_stride = tensor->columns,
                      .accumulate = true,
                      .out_f32 = true,
                      .alpha = alpha});
}

// The weight as [inputs, outputs].
static Operand weight_of(const Pass *pass, const Linear *linear) {
    Operand weight = stored(pass, linear->weight);
    return pass->model->layout->input_major ? weight : transposed(weight);
}

static Dropout adapter_dropout(const Pass *pass, LinearCall call, int module) {
    return pass_dropout(pass, pass->model->layout->lora_dropout, call.layer, (int)call.site + module);
}

static Operand adapter_input(const Pass *pass, LinearCall call, int module) {
    Dropout dropout = adapter_dropout(pass, call, module);
    if (dropout.probability == 0)
        return plain(call.saved->input, call.linear->inputs);
    RUN(pass, dropout, ApplyDropout, .out = pass->activations->dropped, .in = call.saved->input,
        .rows = pass->batch.tokens, .width = call.linear->inputs, .dropout = dropout);
    return plain(pass->activations->dropped, call.linear->inputs);
}

static void adapter_forward(const Pass *pass, LinearCall call, int module, void *out, bool accumulate) {
    const Linear *linear = call.linear;
    const Tensor *weight = linear->modules[module].weight;
    int tokens = pass->batch.tokens, rank = pass->model->layout->lora_rank;
    void *low_rank = call.saved->low_rank[module];
    multiply(pass, adapter_input(pass, call, module), transposed(stored(pass, weight->lora_a)),
             (Extent){tokens, rank, linear->inputs}, (Matmul){.out = low_rank, .out_stride = rank, .alpha = 1});
    if (out)
        multiply(pass, plain(low_rank, rank), transposed(stored(pass, weight->lora_b)),
                 (Extent){tokens, linear->modules[module].outputs, rank},
                 (Matmul){.out = model_advance(pass->model, out, linear->modules[module].first_output),
                          .out_stride = linear->outputs,
                          .accumulate = accumulate,
                          .alpha = pass->model->layout->lora_scale});
}

static void adapters_forward(const Pass *pass, LinearCall call, void *out, bool accumulate) {
    for (int module = 0; module < call.linear->module_count; module++)
        if (call.linear->modules[module].weight->lora_a)
            adapter_forward(pass, call, module, out, accumulate);
}

static void base_forward(const Pass *pass, LinearCall call, void *out, bool accumulate) {
    const Linear *linear = call.linear;
    if (out)
        multiply(pass, plain(call.saved->input, linear->inputs), weight_of(pass, linear),
                 (Extent){pass->batch.tokens, linear->outputs, linear->inputs},
                 (Matmul){.out = out,
                          .out_stride = linear->outputs,
                          .bias = model_values(pass->model, linear->bias),
                          .accumulate = accumulate,
                          .alpha = 1});
}

// Much of what an adapter adds is under half a unit in the last place of a 16-bit output. Added to the rounded output
// it would be lost, always in the direction that training has moved, so there it goes in before the base's rounding.
void linear_forward(const Pass *pass, LinearCall call, void *out) {
    const Linear *linear = call.linear;
    Backend *backend = pass->model->backend;
    int adapters = 0;
    for (int module = 0; module < linear->module_count; module++)
        adapters += linear->modules[module].weight->lora_a != NULL;
    if (adapters == 0 || backend->dtype == DTYPE_F32) {
        base_forward(pass, call, out, false);
        adapters_forward(pass, call, out, true);
        return;
    }
    if (out && adapters < linear->module_count)
        backend->ops->zero(backend, out, (size_t)pass->batch.tokens * linear->outputs * dtype_size(backend->dtype));
    adapters_forward(pass, call, out, false);
    base_forward(pass, call, out, true);
}

// Every product goes through the small rank, so no full-size gradient is formed.
static void adapter_backward(const Pass *pass, LinearCall call, int module, const void *all_d_out, void *d_input) {
    const Linear *linear = call.linear;
    const Activations *activations = pass->activations;
    const Tensor *weight = linear->modules[module].weight;
    int tokens = pass->batch.tokens, rank = pass->model->layout->lora_rank, outputs = linear->modules[module].outputs;
    float scale = pass->model->layout->lora_scale;
    Operand d_out = plain(model_advance(pass->model, all_d_out, linear->modules[module].first_output), linear->outputs);
    Operand d_low_rank = plain(activations->d_low_rank, rank);

    add_gradient(pass, weight->lora_b, outputs, d_out, plain(call.saved->low_rank[module], rank), scale);
    multiply(pass, d_out, stored(pass, weight->lora_b), (Extent){tokens, rank, outputs},
             (Matmul){.out = activations->d_low_rank, .out_stride = rank, .alpha = scale});
    add_gradient(pass, weight->lora_a, rank, d_low_rank, adapter_input(pass, call, module), 1);
    if (!d_input)
        return;
    Dropout dropout = adapter_dropout(pass, call, module);
    bool drops = dropout.probability > 0;
    multiply(pass, d_low_rank, stored(pass, weight->lora_a), (Extent){tokens, linear->inputs, rank},
             (Matmul){.out = drops ? activations->dropped : d_input,
                      .out_stride = linear->inputs,
                      .accumulate = !drops,
                      .alpha = 1});
    if (drops)
        RUN(pass, dropout, ApplyDropout, .out = d_input, .in = activations->dropped, .accumulate = true, .rows = tokens,
            .width = linear->inputs, .dropout = dropout);
}

void linear_backward(const Pass *pass, LinearCall call, const void *d_out, void *d_input) {
    const Linear *linear = call.linear;
    Backend *backend = pass->model->backend;
    Operand input = plain(call.saved->input, linear->inputs), gradient = plain(d_out, linear->outputs);
    if (linear->bias && linear->bias->trainable)
        backend->ops->column_sums(backend, model_grads(pass->model, linear->bias), d_out, pass->batch.tokens,
                                  linear->outputs);
    if (linear->weight->trainable && pass->model->layout->input_major)
        add_gradient(pass, linear->weight, linear->inputs, input, gradient, 1);
    else if (linear->weight->trainable)
        add_gradient(pass, linear->weight, linear->outputs, gradient, input, 1);
    if (d_input)
        multiply(pass, gradient, transposed(weight_of(pass, linear)),
                 (Extent){pass->batch.tokens, linear->inputs, linear->outputs},
                 (Matmul){.out = d_input, .out_stride = linear->inputs, .alpha = 1});
    for (int module = 0; module < linear->module_count; module++)
        if (linear->modules[module].weight->lora_a)
            adapter_backward(pass, call, module, d_out, d_input);
}
