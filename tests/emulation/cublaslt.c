// cuBLASLt's double. It takes every liberty that the caller leaves it: an algorithm needs all the alignment and
// workspace that the preference promised, rounds partial sums to the output's type unless that is forbidden, and
// truncates to TF32 where that is allowed.
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulation/device.h"

enum { PRODUCT_TAG = 0x50524f44, LAYOUT_TAG = 0x4c41594f, PREFERENCE_TAG = 0x50524546, WORKSPACE_ALIGNMENT = 256 };

// What the opaque descriptors hold.

typedef struct __attribute__((may_alias)) {
    uint32_t tag, epilogue;
    int32_t transpose_a, transpose_b;
    bool tf32;
    const void *bias;
} Product;

typedef struct __attribute__((may_alias)) {
    uint32_t tag;
    cudaDataType type;
    int64_t rows, columns, stride;
} Layout;

typedef struct __attribute__((may_alias)) {
    uint32_t tag, reductions, alignments[4];
    uint64_t workspace_bytes;
} Preference;

typedef struct __attribute__((may_alias)) {
    uint64_t problem; // a digest of the descriptors that it was chosen for
    Preference preference;
} Algorithm;

struct cublasLtContext {
    char unused;
};

static struct cublasLtContext the_handle;

const char *cublasLtGetStatusName(cublasStatus_t status) {
    return status == CUBLAS_STATUS_ALLOC_FAILED       ? "CUBLAS_STATUS_ALLOC_FAILED"
           : status == CUBLAS_STATUS_INVALID_VALUE    ? "CUBLAS_STATUS_INVALID_VALUE"
           : status == CUBLAS_STATUS_EXECUTION_FAILED ? "CUBLAS_STATUS_EXECUTION_FAILED"
                                                      : "another status";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    int64_t seconds;
    if (emulation_fault("cublas_slow_start", &seconds))
        sleep(seconds);
    *lightHandle = &the_handle;
    return emulation_fault("cublas_memory", NULL) ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    emulation_drain();
    return lightHandle == &the_handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

// Descriptors

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType, cudaDataType_t scaleType) {
    bool tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    if (size < sizeof *matmulDesc || (computeType != CUBLAS_COMPUTE_32F && !tf32) || scaleType != CUDA_R_32F)
        emulation_violation("only products computed and scaled in fp32 are emulated");
    *(Product *)matmulDesc = (Product){.tag = PRODUCT_TAG, .epilogue = CUBLASLT_EPILOGUE_DEFAULT, .tf32 = tf32};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t ld) {
    *(Layout *)matLayout = (Layout){LAYOUT_TAG, type, (int64_t)rows, (int64_t)cols, ld};
    return size < sizeof *matLayout ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    *(Preference *)pref = (Preference){PREFERENCE_TAG, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}, 0};
    return size < sizeof *pref ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_bytes, const void *value, size_t bytes) {
    if (!value || bytes != field_bytes)
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes) {
    Product *product = (Product *)matmulDesc;
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return set(&product->transpose_a, sizeof product->transpose_a, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return set(&product->transpose_b, sizeof product->transpose_b, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return set(&product->epilogue, sizeof product->epilogue, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return set(&product->bias, sizeof product->bias, buf, sizeInBytes);
    default:
        emulation_violation("attribute %d of a product is not emulated", attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes) {
    Preference *preference = (Preference *)pref;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&preference->workspace_bytes, sizeof preference->workspace_bytes, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(&preference->reductions, sizeof preference->reductions, buf, sizeInBytes);
    if (attr < CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES || attr > CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
        emulation_violation("attribute %d of a preference is not emulated", attr);
    return set(&preference->alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], sizeof(uint32_t), buf,
               sizeInBytes);
}

// Products: D[m, n] = alpha * op(A)[m, k] * op(B)[k, n] + beta * C + bias[m], all column-major.

enum { A, B, C, D, MATRICES };

typedef struct {
    Product product;
    Layout layouts[MATRICES];
    int64_t m, n, k;
    // The rest is known only at the call.
    const void *inputs[D];
    void *out;
    float alpha, beta;
    bool rounds_partial_sums;
    void *workspace;
} Problem;

static bool is_sound(const Layout *layout, int64_t rows, int64_t columns, bool transposed) {
    return layout->tag == LAYOUT_TAG && rows > 0 && columns > 0 && layout->stride >= layout->rows &&
           layout->rows == (transposed ? columns : rows) && layout->columns == (transposed ? rows : columns);
}

static cublasStatus_t pose(Problem *problem, cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                           const cublasLtMatrixLayout_t descriptors[MATRICES]) {
    if (handle != &the_handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    const Product *product = &problem->product;
    const Layout *layouts = problem->layouts;
    problem->product = *(const Product *)description;
    for (int i = 0; i < MATRICES; i++)
        problem->layouts[i] = *(const Layout *)descriptors[i];
    int64_t m = problem->m = layouts[D].rows, n = problem->n = layouts[D].columns;
    int64_t k = problem->k = product->transpose_a ? layouts[A].rows : layouts[A].columns;
    bool has_bias = product->epilogue == CUBLASLT_EPILOGUE_BIAS;
    if (product->tag != PRODUCT_TAG || !is_sound(&layouts[A], m, k, product->transpose_a) ||
        !is_sound(&layouts[B], k, n, product->transpose_b) || !is_sound(&layouts[C], m, n, false) ||
        !is_sound(&layouts[D], m, n, false) || (has_bias && !product->bias))
        return CUBLAS_STATUS_INVALID_VALUE;
    cudaDataType in = layouts[A].type, out = layouts[D].type;
    bool known = in == CUDA_R_32F || in == CUDA_R_16F ||
                 (in == CUDA_R_16BF && emulation_setting("EMULATED_CAPABILITY", 90) >= 80);
    if (!known || (product->tf32 && in != CUDA_R_32F) || layouts[B].type != in || layouts[C].type != out ||
        (out != in && out != CUDA_R_32F) || (!has_bias && product->epilogue != CUBLASLT_EPILOGUE_DEFAULT))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!has_bias)
        problem->product.bias = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

static uint64_t digest(const Problem *problem) {
    enum { PRIME = 1000003 };
    const Product *product = &problem->product;
    uint64_t value = __builtin_ctzl((uintptr_t)product->bias | 256);
    value = ((value * PRIME + product->epilogue) * PRIME + product->transpose_a) * PRIME + product->transpose_b;
    for (const Layout *layout = problem->layouts; layout < problem->layouts + MATRICES; layout++)
        value = (((value * PRIME + layout->type) * PRIME + layout->rows) * PRIME + layout->columns) * PRIME +
                layout->stride;
    return value;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    Problem problem;
    const Preference *wishes = (const Preference *)preference;
    emulated_counts.heuristics++;
    *returnAlgoCount = 0;
    if (requestedAlgoCount < 1 || wishes->tag != PREFERENCE_TAG)
        return CUBLAS_STATUS_INVALID_VALUE;
    cublasStatus_t status =
        pose(&problem, lightHandle, operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    if (status)
        return status;
    // The library has three ways of saying that it found nothing.
    if (problem.m == 1 && problem.n == 1 && problem.k == 1)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (emulation_fault("no_algorithm", NULL))
        return problem.k % 2 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = wishes->workspace_bytes};
    *(Algorithm *)&heuristicResultsArray[0].algo = (Algorithm){digest(&problem), *wishes};
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static float read_element(cudaDataType type, const void *array, int64_t index) {
    if (type == CUDA_R_32F)
        return ((const float *)array)[index];
    return (type == CUDA_R_16F ? emulation_from_f16 : emulation_from_bf16)(((const uint16_t *)array)[index]);
}

static void write_element(cudaDataType type, void *array, int64_t index, float value) {
    if (type == CUDA_R_32F)
        ((float *)array)[index] = value;
    else
        ((uint16_t *)array)[index] = (type == CUDA_R_16F ? emulation_to_f16 : emulation_to_bf16)(value);
}

static void truncate_to_tf32(float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits &= ~0x1fffU;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

// `count` vectors of k floats.
static float *unpack(const Problem *problem, int matrix, int64_t count, bool depth_is_contiguous) {
    const Layout *layout = &problem->layouts[matrix];
    float *vectors = calloc(count * problem->k, sizeof *vectors);
    if (!vectors)
        emulation_violation("out of host memory");
    for (int64_t i = 0; i < count; i++)
        for (int64_t depth = 0; depth < problem->k; depth++)
            vectors[i * problem->k + depth] =
                read_element(layout->type, problem->inputs[matrix],
                             depth_is_contiguous ? i * layout->stride + depth : depth * layout->stride + i);
    if (problem->product.tf32)
        truncate_to_tf32(vectors, count * problem->k);
    return vectors;
}

static float dot(const float *a, const float *b, int64_t begin, int64_t end) {
    float total = 0;
    for (int64_t i = begin; i < end; i++)
        total += a[i] * b[i];
    return total;
}

static bool multiply(void *arguments) {
    const Problem *problem = arguments;
    const Layout *out = &problem->layouts[D];
    int64_t k = problem->k;
    float *a = unpack(problem, A, problem->m, problem->product.transpose_a);
    float *b = unpack(problem, B, problem->n, !problem->product.transpose_b);
    if (problem->workspace)
        memset(problem->workspace, 0xff, WORKSPACE_ALIGNMENT);
    for (int64_t column = 0; column < problem->n; column++)
        for (int64_t row = 0; row < problem->m; row++) {
            float first = dot(a + row * k, b + column * k, 0, k / 2), partial;
            if (problem->rounds_partial_sums) {
                write_element(out->type, &partial, 0, first);
                first = read_element(out->type, &partial, 0);
            }
            float value = problem->alpha * (first + dot(a + row * k, b + column * k, k / 2, k));
            if (problem->beta != 0)
                value += problem->beta *
                         read_element(out->type, problem->inputs[C], column * problem->layouts[C].stride + row);
            if (problem->product.bias)
                value += read_element(out->type, problem->product.bias, row);
            write_element(out->type, problem->out, column * out->stride + row, value);
        }
    free(a);
    free(b);
    return true;
}

static size_t element_bytes(const Layout *layout) {
    return layout->type == CUDA_R_32F ? 4 : 2;
}

static void check_memory(const Problem *problem, const Preference *promised) {
    static const char *const names[MATRICES] = {"matrix A", "matrix B", "matrix C", "matrix D"};
    for (int i = 0; i < MATRICES; i++) {
        const Layout *layout = &problem->layouts[i];
        const void *matrix = i == D ? problem->out : problem->inputs[i];
        emulation_require_device_memory(
            matrix, ((layout->columns - 1) * layout->stride + layout->rows) * element_bytes(layout), names[i]);
        if ((uintptr_t)matrix % promised->alignments[i] != 0)
            emulation_violation("%s is less aligned than the heuristic was told", names[i]);
        if (i < C && matrix == problem->out)
            emulation_violation("%s is also the output", names[i]);
    }
    if ((uintptr_t)problem->product.bias % 16 != 0)
        emulation_violation("the bias is less aligned than some of the real algorithms assume");
    if (problem->product.bias)
        emulation_require_device_memory(problem->product.bias, problem->m * element_bytes(&problem->layouts[D]),
                                        "the bias");
    if (promised->workspace_bytes > 0)
        emulation_require_device_memory(problem->workspace, promised->workspace_bytes, "the workspace");
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t Adesc, const void *b, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
    const Algorithm *algorithm = (const Algorithm *)algo;
    const Preference *promised = &algorithm->preference;
    Problem problem = {.inputs = {a, b, c},
                       .out = d,
                       .alpha = *(const float *)alpha,
                       .beta = *(const float *)beta,
                       .rounds_partial_sums = promised->reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
                       .workspace = promised->workspace_bytes >= WORKSPACE_ALIGNMENT ? workspace : NULL};
    cublasStatus_t status =
        pose(&problem, lightHandle, computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    if (status)
        return status;
    if (workspaceSizeInBytes < promised->workspace_bytes || (uintptr_t)workspace % WORKSPACE_ALIGNMENT != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (algorithm->problem != digest(&problem))
        emulation_violation("the algorithm was chosen for another product");
    check_memory(&problem, promised);
    if (emulation_has_failed() || emulation_fault("cublas_execution", NULL))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    emulation_load_kernel(algorithm->problem);
    emulation_enqueue_launch(stream, multiply, &problem, sizeof problem);
    return CUBLAS_STATUS_SUCCESS;
}
