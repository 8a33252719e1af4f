// cuBLASLt is column-major, and a row-major matrix is its own transpose there. So out = a * b is asked for as
// out' = b' * a': our `b` is its A, our `a` its B, and the bias runs along its rows.
#include "runtime/device/cuda/matmul.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

// The number of tokens changes with every micro-batch, and each brings a dozen or two shapes.
enum { CACHE_SETS = 512, CACHE_WAYS = 4, BEST_ALIGNMENT = 256, LEAST_BIAS_ALIGNMENT = 16 };

// Everything that the heuristic is told. It has no padding, so it is hashed and compared as bytes.
typedef struct {
    uint32_t m, n, k, out_stride, a_stride, b_stride;
    uint32_t out_alignment, a_alignment, b_alignment, bias_alignment; // the last is 0 without a bias
    uint32_t transpose_a, transpose_b, out_f32;
} Problem;

typedef struct {
    Problem problem;
    bool supported;
    cublasLtMatmulAlgo_t algorithm;
} ChosenAlgorithm;

struct Multiplier {
    cublasLtHandle_t handle;
    cublasComputeType_t arithmetic;
    ChosenAlgorithm choices[CACHE_SETS][CACHE_WAYS]; // each set has its newest first
};

typedef struct {
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t a, b, out;
} Description;

static bool succeeded(cublasStatus_t status, const char *action, Error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           fail(error, status == CUBLAS_STATUS_ALLOC_FAILED ? ERROR_OUT_OF_MEMORY : ERROR_DEVICE_FAILED,
                "cuBLASLt could not %s: %s", action, cublasLtGetStatusName(status));
}

Multiplier *multiplier_open(bool tf32, Error *error) {
    Multiplier *multiplier = calloc(1, sizeof *multiplier);
    if (multiplier)
        multiplier->arithmetic = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    if (multiplier ? succeeded(cublasLtCreate(&multiplier->handle), "start", error) : fail_memory(error))
        return multiplier;
    free(multiplier);
    return NULL;
}

void multiplier_close(Multiplier *multiplier, bool abandon) {
    if (multiplier && !abandon)
        cublasLtDestroy(multiplier->handle);
    free(multiplier);
}

static uint32_t alignment_of(const void *pointer) {
    return 1U << __builtin_ctzl((uintptr_t)pointer | BEST_ALIGNMENT);
}

static Problem problem_of(const Matmul *op) {
    return (Problem){.m = op->m,
                     .n = op->n,
                     .k = op->k,
                     .out_stride = op->out_stride,
                     .a_stride = op->a_stride,
                     .b_stride = op->b_stride,
                     .out_alignment = alignment_of(op->out),
                     .a_alignment = alignment_of(op->a),
                     .b_alignment = alignment_of(op->b),
                     .bias_alignment = op->bias ? alignment_of(op->bias) : 0,
                     .transpose_a = op->transpose_a,
                     .transpose_b = op->transpose_b,
                     .out_f32 = op->out_f32};
}

// For a matrix that is [rows, columns] in the product, and stored the other way if `transposed`.
static cublasStatus_t describe_matrix(cublasLtMatrixLayout_t layout, DType dtype, int rows, int columns, int stride,
                                      bool transposed) {
    cudaDataType type = dtype == DTYPE_F32 ? CUDA_R_32F : dtype == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    return cublasLtMatrixLayoutInit(layout, type, transposed ? rows : columns, transposed ? columns : rows, stride);
}

static cublasStatus_t describe(Description *to, cublasComputeType_t arithmetic, DType dtype, const Matmul *op) {
    int32_t first = op->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, second = op->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    uint32_t epilogue = op->bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    const struct {
        cublasLtMatmulDescAttributes_t name;
        const void *value;
        size_t bytes;
    } attributes[] = {{CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first},
                      {CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second},
                      {CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue},
                      {CUBLASLT_MATMUL_DESC_BIAS_POINTER, &op->bias, sizeof op->bias}};
    cublasStatus_t status = cublasLtMatmulDescInit(&to->product, arithmetic, CUDA_R_32F);
    for (size_t i = 0; i < COUNT_OF(attributes) && !status; i++)
        status =
            cublasLtMatmulDescSetAttribute(&to->product, attributes[i].name, attributes[i].value, attributes[i].bytes);
    if (!status)
        status = describe_matrix(&to->a, dtype, op->m, op->k, op->a_stride, op->transpose_a);
    if (!status)
        status = describe_matrix(&to->b, dtype, op->k, op->n, op->b_stride, op->transpose_b);
    if (!status)
        status = describe_matrix(&to->out, op->out_f32 ? DTYPE_F32 : dtype, op->m, op->n, op->out_stride, false);
    return status;
}

// Unless told otherwise, the heuristic assumes 256-byte alignment, and may round partial sums to the output's type.
static cublasStatus_t state_preference(cublasLtMatmulPreference_t preference, const Problem *problem) {
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } attributes[] = {{CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem->b_alignment},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem->a_alignment},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem->out_alignment},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem->out_alignment}};
    uint64_t workspace_bytes = KERNEL_SCRATCH_BYTES;
    cublasStatus_t status = cublasLtMatmulPreferenceInit(preference);
    if (!status)
        status = cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &workspace_bytes, sizeof workspace_bytes);
    for (size_t i = 0; i < COUNT_OF(attributes) && !status; i++)
        status = cublasLtMatmulPreferenceSetAttribute(preference, attributes[i].name, &attributes[i].value,
                                                      sizeof attributes[i].value);
    return status;
}

static cublasStatus_t ask_heuristic(cublasLtHandle_t handle, Description *description, ChosenAlgorithm *choice) {
    cublasLtMatmulPreferenceOpaque_t preference = {0};
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t status = state_preference(&preference, &choice->problem);
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(handle, &description->product, &description->b, &description->a,
                                                &description->out, &description->out, &preference, 1, &best, &found);
    choice->supported = !status && found > 0 && !best.state;
    choice->algorithm = best.algo;
    // It also calls some sound shapes invalid, such as 1 x 1 x 1.
    bool has_none = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
    return has_none ? CUBLAS_STATUS_SUCCESS : status;
}

static ChosenAlgorithm *cache_set(Multiplier *multiplier, const Problem *problem) {
    uint32_t words[sizeof *problem / sizeof(uint32_t)];
    memcpy(words, problem, sizeof words);
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash = random_derive(hash, words[i]);
    return multiplier->choices[hash % CACHE_SETS];
}

static cublasStatus_t choose(Multiplier *multiplier, Description *description, ChosenAlgorithm *choice) {
    ChosenAlgorithm *set = cache_set(multiplier, &choice->problem);
    for (int way = 0; way < CACHE_WAYS; way++)
        if (memcmp(&set[way].problem, &choice->problem, sizeof(Problem)) == 0) {
            *choice = set[way];
            return CUBLAS_STATUS_SUCCESS;
        }
    cublasStatus_t status = ask_heuristic(multiplier->handle, description, choice);
    if (!status) {
        memmove(set + 1, set, (CACHE_WAYS - 1) * sizeof *set);
        set[0] = *choice;
    }
    return status;
}

MatmulResult multiplier_run(Multiplier *multiplier, const Launcher *on, const Matmul *op, Error *error) {
    Description description = {0};
    ChosenAlgorithm choice = {.problem = problem_of(op)};
    // No preference covers the bias, and on some GPUs the heuristic's choice faults on one that is less aligned.
    if (op->bias && choice.problem.bias_alignment < LEAST_BIAS_ALIGNMENT)
        return MATMUL_UNSUPPORTED;
    float beta = op->accumulate ? 1 : 0;
    cublasStatus_t status = describe(&description, multiplier->arithmetic, on->dtype, op);
    if (!status)
        status = choose(multiplier, &description, &choice);
    if (!status && !choice.supported)
        return MATMUL_UNSUPPORTED;
    if (!status)
        status = cublasLtMatmul(multiplier->handle, &description.product, &op->alpha, op->b, &description.b, op->a,
                                &description.a, &beta, op->out, &description.out, op->out, &description.out,
                                &choice.algorithm, on->scratch, KERNEL_SCRATCH_BYTES, on->stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        return MATMUL_UNSUPPORTED;
    return succeeded(status, "multiply two matrices", error) ? MATMUL_QUEUED : MATMUL_FAILED;
}
