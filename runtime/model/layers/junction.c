#include "runtime/model/layers/junction.h"

static NormLayer add_inflows_norm(NetworkBuilder *builder, const Inflow *inflow) {
    ModuleScope own = builder->scope;
    builder->scope = inflow->norm.scope;
    NormLayer norm = norm_add_usual(builder, inflow->norm.module);
    builder->scope = own;
    return norm;
}

Junction junction_add(NetworkBuilder *builder, JunctionPlan plan) {
    Junction junction = {.inflow = plan.inflow, .parallel = plan.parallel, .narrows = plan.narrows};
    junction.stream = builder_add_buffer(builder, builder->layout->config.width, plan.lifetime);
    if (plan.inflow.norm.module)
        junction.norm = add_inflows_norm(builder, &plan.inflow);
    else if (plan.norm)
        junction.norm = norm_add_usual(builder, plan.norm);
    return junction;
}

static void drop(const Pass *pass, const Junction *junction, void *out, const void *in, bool accumulate) {
    RUN(pass, dropout, ApplyDropout, .out = out, .in = in, .accumulate = accumulate, .rows = pass->batch.tokens,
        .width = pass->layout->config.width, .dropout = pass_dropout(pass, junction->inflow.dropout));
}

static void add_branch(const Pass *pass, const Junction *junction) {
    void *sum = pass_buffer(pass, junction->stream), *before = pass_buffer(pass, junction->inflow.stream);
    if (before)
        pass_scale(pass, sum, before, pass->layout->config.width, 1);
    drop(pass, junction, sum, pass->activations->branch, before != NULL);
}

static void *norm_input(const Pass *pass, const Junction *junction) {
    return pass_buffer(pass, junction->parallel ? junction->inflow.stream : junction->stream);
}

static void add_and_normalize(const Pass *pass, const Junction *junction, void *out, bool has_sum) {
    if (!has_sum && junction->norm.weight && !junction->parallel && junction->inflow.stream != NO_BUFFER) {
        norm_forward(pass, &junction->norm,
                     (Norm){.out = out,
                            .sum = pass_buffer(pass, junction->stream),
                            .residual = pass_buffer(pass, junction->inflow.stream),
                            .branch = pass->activations->branch,
                            .dropout = pass_dropout(pass, junction->inflow.dropout)});
        return;
    }
    if (!has_sum)
        add_branch(pass, junction);
    if (junction->norm.weight)
        norm_forward(pass, &junction->norm, (Norm){.out = out, .residual = norm_input(pass, junction)});
    else
        pass_scale(pass, out, norm_input(pass, junction), pass->layout->config.width, 1);
}

// Makes the sum, in the targets' rows alone.
static void add_at_targets(const Pass *pass, const Junction *junction) {
    const int32_t *rows = pass->batch.target_rows;
    pass_drop(pass, pass->activations->branch, junction->inflow.dropout);
    RUN(pass, gather, Gather, .out = pass_buffer(pass, junction->stream), .table = pass->activations->branch,
        .indices = rows, .extra_table = pass_buffer(pass, junction->inflow.stream), .extra_indices = rows,
        .rows = pass->batch.targets, .width = pass->layout->config.width);
}

void junction_forward(const Pass *pass, const Junction *junction, void *out, bool has_sum) {
    Pass onward = junction->narrows ? pass_over_targets(pass) : *pass;
    if (onward.batch.tokens == 0)
        return;
    if (junction->narrows)
        add_at_targets(pass, junction);
    add_and_normalize(&onward, junction, out, has_sum || junction->narrows);
    pass_drop(&onward, out, junction->inflow.norm.dropout);
}

static void *differentiate(const Pass *pass, const Junction *junction, void *d_out, bool is_last) {
    bool norms_stream = junction->inflow.norm.module;
    Dropout dropout = pass_dropout(pass, junction->inflow.dropout);
    void *d_residual = pass->activations->d_residual;
    void *d_branch = dropout.probability > 0 || junction->parallel ? pass->activations->d_branch : NULL;
    if (norms_stream && !is_last)
        pass_add(pass, d_out, d_residual, pass->layout->config.width, 1);
    pass_drop(pass, d_out, junction->inflow.norm.dropout);
    if (junction->parallel) // the branch has no part in `d_out`
        drop(pass, junction, d_branch, d_residual, false);
    if (junction->norm.weight) {
        norm_backward(pass, &junction->norm,
                      (NormBackward){.d_residual = d_residual,
                                     .d_branch = junction->parallel ? NULL : d_branch,
                                     .d_out = d_out,
                                     .input = norm_input(pass, junction),
                                     .accumulate = !is_last && !norms_stream,
                                     .dropout = dropout});
    } else {
        pass_add(pass, d_residual, d_out, pass->layout->config.width, 1);
        if (d_branch && !junction->parallel)
            drop(pass, junction, d_branch, d_residual, false);
    }
    return d_branch ? d_branch : d_residual;
}

// Sums the targets' gradients into their tokens' rows, by way of Activations.branch.
static void widen(const Pass *pass, void *gradient) {
    Pass narrow = pass_over_targets(pass);
    int width = pass->layout->config.width;
    void *spare = pass->activations->branch;
    pass_scale(&narrow, spare, gradient, width, 1);
    pass_zero(pass, gradient, width);
    RUN(pass, scatter, Scatter, .table = gradient, .in = spare, .groups = pass->batch.targets_by_row, .width = width);
}

const void *junction_backward(const Pass *pass, const Junction *junction, void *d_out, bool is_last) {
    if (!junction->narrows)
        return differentiate(pass, junction, d_out, is_last);
    Pass narrow = pass_over_targets(pass);
    void *d_branch = differentiate(&narrow, junction, d_out, is_last);
    widen(pass, pass->activations->d_residual);
    if (d_branch != pass->activations->d_residual)
        widen(pass, d_branch);
    return d_branch;
}
