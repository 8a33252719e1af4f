// Activation functions, with their slopes.
#pragma once

#include "runtime/device/cuda/device.cuh"

template <int N> struct Activated { Floats<N> value, slope; };

static DEVICE float sigmoid(float x) {
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}

template <int N> static DEVICE Activated<N> activate(ActivationKind kind, const Floats<N> &in) {
    Activated<N> out;
    if (kind == ACTIVATION_GELU_TANH) {
        // (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 u = x (LINEAR + CUBIC x^2).
        constexpr float LINEAR = 1.5957691216057308F, CUBIC = LINEAR * 0.044715F;
        for (int i = 0; i < N; i++) {
            float x = in[i], share = sigmoid(x * (LINEAR + CUBIC * x * x));
            out.value[i] = x * share;
            out.slope[i] = share + x * share * (1 - share) * (LINEAR + 3 * CUBIC * x * x);
        }
    } else if (kind == ACTIVATION_GELU) {
        constexpr float ROOT_HALF = 0.7071067811865476F, PEAK_DENSITY = 0.3989422804014327F;
        for (int i = 0; i < N; i++) {
            float x = in[i], share = 0.5F * (1 + erff(x * ROOT_HALF));
            out.value[i] = x * share;
            out.slope[i] = share + x * PEAK_DENSITY * fast_exp2(-0.5F * LOG2_E * x * x);
        }
    } else if (kind == ACTIVATION_SILU) {
        for (int i = 0; i < N; i++) {
            float x = in[i], share = sigmoid(x);
            out.value[i] = x * share;
            out.slope[i] = share + x * share * (1 - share);
        }
    } else if (kind == ACTIVATION_SIGMOID) {
        for (int i = 0; i < N; i++) {
            out.value[i] = sigmoid(in[i]);
            out.slope[i] = out.value[i] * (1 - out.value[i]);
        }
    } else if (kind == ACTIVATION_TANH) {
        for (int i = 0; i < N; i++) {
            float share = sigmoid(2 * in[i]);
            out.value[i] = 2 * share - 1;
            out.slope[i] = 4 * share * (1 - share);
        }
    } else {
        for (int i = 0; i < N; i++) {
            out.value[i] = in[i] < 0 ? 0 : in[i];
            out.slope[i] = in[i] > 0 ? 1 : 0;
        }
    }
    return out;
}
