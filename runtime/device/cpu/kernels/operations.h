// Every kernel, as a table named OPERATIONS. Each instruction set's source file includes this once.
#pragma once

#include "runtime/device/cpu/kernels/activation.h"
#include "runtime/device/cpu/kernels/attention.h"
#include "runtime/device/cpu/kernels/attention_backward.h"
#include "runtime/device/cpu/kernels/cached_attention.h"
#include "runtime/device/cpu/kernels/cached_delta_net.h"
#include "runtime/device/cpu/kernels/convolution.h"
#include "runtime/device/cpu/kernels/delta_rule.h"
#include "runtime/device/cpu/kernels/delta_rule_backward.h"
#include "runtime/device/cpu/kernels/loss.h"
#include "runtime/device/cpu/kernels/matmul.h"
#include "runtime/device/cpu/kernels/norm.h"
#include "runtime/device/cpu/kernels/optimizer.h"
#include "runtime/device/cpu/kernels/rows.h"
#include "runtime/device/cpu/kernels/thin_matmul.h"

const BackendOps OPERATIONS = {
    .matmul = matmul,
    .thin_matmul = thin_matmul,
    .column_sums = column_sums,
    .copy_columns = copy_columns,
    .gather = gather,
    .scatter = scatter,
    .norm = norm,
    .norm_backward = norm_backward,
    .head_norm = head_norm,
    .head_norm_backward = head_norm_backward,
    .rope = rope,
    .attention = attention,
    .attention_backward = attention_backward,
    .activation = activation,
    .activation_backward = activation_backward,
    .convolution = convolution,
    .convolution_backward = convolution_backward,
    .delta_rule = delta_rule,
    .delta_rule_backward = delta_rule_backward,
    .cached_attention = cached_attention,
    .cached_convolution = cached_convolution,
    .cached_delta_rule = cached_delta_rule,
    .dropout = dropout,
    .cross_entropy = cross_entropy,
    .sum = sum,
    .sum_squares = sum_squares,
    .adamw = adamw,
};
