#include "tests/ops/trial.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// Guard bytes read as NaN in every type, so reading past a tensor shows as well as writing.
enum { GUARD_BYTES = 256, GUARD_VALUE = 0xff };

struct Suite {
    Backend *backend;
    OpOptions options;
    OpReport report;
    bool broken; // the back end would refuse every later case
};

static void *checked(void *memory) {
    if (!memory) {
        fputs("out of memory for an operation case\n", stderr);
        abort();
    }
    return memory;
}

void *checked_calloc(int64_t count, size_t size) {
    return checked(calloc((size_t)count + 1, size));
}

PRINTF_LIKE(2) static void trial_fail(Trial *trial, const char *format, ...) {
    if (trial->failed)
        return;
    trial->failed = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial->failure, sizeof trial->failure, format, arguments);
    va_end(arguments);
}

static DType float_type(const Trial *trial, Element element) {
    return element == COMPUTE ? trial->backend->dtype : DTYPE_F32;
}

static size_t element_size(const Trial *trial, Element element) {
    return element == DOUBLE ? sizeof(double) : dtype_size(float_type(trial, element));
}

static size_t lead_bytes(const Trial *trial, const Tensor *tensor) {
    return GUARD_BYTES + (trial->misaligned ? element_size(trial, tensor->element) : 0);
}

static size_t data_bytes(const Trial *trial, const Tensor *tensor) {
    return (size_t)tensor->count * element_size(trial, tensor->element);
}

static size_t guarded_bytes(const Trial *trial, const Tensor *tensor) {
    return lead_bytes(trial, tensor) + data_bytes(trial, tensor) + GUARD_BYTES;
}

static char *guarded_start(const Trial *trial, const Tensor *tensor) {
    return (char *)tensor->device - lead_bytes(trial, tensor);
}

static void encode(const Trial *trial, const Tensor *tensor, void *to) {
    float *floats = checked_calloc(tensor->count, sizeof *floats);
    for (int64_t i = 0; i < tensor->count; i++)
        if (tensor->element == DOUBLE)
            ((double *)to)[i] = tensor->values[i];
        else if (tensor->element == INT32)
            ((int32_t *)to)[i] = (int32_t)tensor->values[i];
        else
            floats[i] = (float)tensor->values[i];
    if (tensor->element == COMPUTE || tensor->element == FLOAT)
        dtype_from_floats(to, float_type(trial, tensor->element), floats, (size_t)tensor->count);
    free(floats);
}

static void decode(const Trial *trial, const Tensor *tensor, const void *from, double *to) {
    float *floats = checked_calloc(tensor->count, sizeof *floats);
    dtype_to_floats(floats, from, float_type(trial, tensor->element), (size_t)tensor->count);
    for (int64_t i = 0; i < tensor->count; i++)
        to[i] = tensor->element == DOUBLE  ? ((const double *)from)[i]
                : tensor->element == INT32 ? (double)((const int32_t *)from)[i]
                                           : floats[i];
    free(floats);
}

void tensor_upload(Trial *trial, Tensor *tensor) {
    size_t bytes = guarded_bytes(trial, tensor);
    char *image = memset(checked(malloc(bytes)), GUARD_VALUE, bytes);
    encode(trial, tensor, image + lead_bytes(trial, tensor));
    decode(trial, tensor, image + lead_bytes(trial, tensor), tensor->values);
    trial->ops->upload(trial->backend, guarded_start(trial, tensor), image, bytes);
    free(image);
}

// A broken device refuses to allocate too, and must not be taken for a full one.
static void *allocate(Trial *trial, size_t bytes) {
    void *memory = trial->ops->allocate(trial->backend, bytes);
    Error error;
    if (!memory && !trial->ops->synchronize(trial->backend, &error)) {
        fprintf(stderr, "an operation case could not be set up: %s\n", error.message);
        abort();
    }
    return checked(memory);
}

double trial_draw(Trial *trial, double low, double high) {
    return low + (high - low) * 0x1p-53 * (double)(random_derive(1, trial->draws++) >> 11);
}

Tensor *tensor_random(Trial *trial, const char *name, Element element, int64_t count, double low, double high) {
    Tensor *tensor = checked(trial->tensor_count < TRIAL_TENSORS ? &trial->tensors[trial->tensor_count++] : NULL);
    double *host = checked_calloc(4 * count, sizeof *host);
    *tensor = (Tensor){.name = name,
                       .element = element,
                       .count = count,
                       .values = host,
                       .wanted = host + count,
                       .bounds = host + 2 * count,
                       .got = host + 3 * count};
    char *memory = allocate(trial, guarded_bytes(trial, tensor));
    tensor->device = memory + lead_bytes(trial, tensor);
    for (int64_t i = 0; i < count; i++) {
        tensor->values[i] = low < high ? trial_draw(trial, low, high) : low;
        tensor->bounds[i] = -1;
    }
    tensor_upload(trial, tensor);
    return tensor;
}

Tensor *tensor_output(Trial *trial, const char *name, Element element, int64_t count) {
    double filler = element == INT32 ? -1 : NAN;
    return tensor_random(trial, name, element, count, filler, filler);
}

// The bits of random doubles serve as keys.
Dropout trial_dropout(Trial *trial, float probability, int rows, Dropout *host) {
    *host = (Dropout){.probability = probability, .site = 37};
    Dropout device = *host;
    if (probability > 0) {
        const Tensor *keys = tensor_random(trial, "keys", DOUBLE, rows, -1e9, 1e9);
        host->keys = (const void *)keys->values;
        device.keys = keys->device;
    }
    return device;
}

double dropout_factor(Dropout host, int64_t token, int head, int column) {
    if (host.probability == 0)
        return 1;
    uint64_t key;
    memcpy(&key, host.keys + token, sizeof key);
    uint64_t row = dropout_row(key, host.site, (uint32_t)head);
    return dropout_keeps(row, (uint32_t)column, dropout_threshold(host.probability)) / (1.0 - host.probability);
}

static double type_rounding(DType type) {
    return type == DTYPE_BF16 ? 0x1p-8 : type == DTYPE_F16 ? 0x1p-11 : FP32_ROUNDING;
}

double trial_rounding(const Trial *trial) {
    return type_rounding(trial->backend->dtype);
}

static void download_tensor(Trial *trial, Tensor *tensor) {
    size_t bytes = guarded_bytes(trial, tensor), lead = lead_bytes(trial, tensor);
    unsigned char *image = checked_calloc((int64_t)bytes, 1);
    Error error;
    if (!trial->ops->download(trial->backend, image, guarded_start(trial, tensor), bytes, &error))
        trial_fail(trial, "%s", error.message);
    for (size_t i = 0; i < lead + GUARD_BYTES; i++)
        if (image[i < lead ? i : i + data_bytes(trial, tensor)] != GUARD_VALUE)
            trial_fail(trial, "wrote %s %s", i < lead ? "before" : "after", tensor->name);
    decode(trial, tensor, image + lead, tensor->got);
    free(image);
    for (int64_t i = 0; i < tensor->count && !tensor->scratch; i++) {
        uint64_t bits;
        memcpy(&bits, &tensor->got[i], sizeof bits);
        trial->digest = random_derive(trial->digest, isnan(tensor->got[i]) ? 1 : bits);
    }
}

bool trial_finish(Trial *trial) {
    for (int i = 0; i < trial->tensor_count; i++)
        download_tensor(trial, &trial->tensors[i]);
    return !trial->failed && !trial->repeating;
}

// The floor is fp16's smallest step, or where fp32 may be flushed to zero.
static double storage_error(const Trial *trial, Element element, double wanted) {
    if (element == INT32 || element == DOUBLE)
        return 0;
    DType type = float_type(trial, element);
    return type_rounding(type) * fabs(wanted) + (type == DTYPE_F16 ? 0x1p-24 : 0x1p-126);
}

static void compare_element(Trial *trial, const Tensor *tensor, int64_t i) {
    double got = tensor->got[i], wanted = tensor->wanted[i];
    if (tensor->bounds[i] < 0) {
        if (got != tensor->values[i] && !(isnan(got) && isnan(tensor->values[i])))
            trial_fail(trial, "%s[%lld] changed from %.9g to %.9g", tensor->name, (long long)i, tensor->values[i], got);
        return;
    }
    double bound = tensor->bounds[i] + storage_error(trial, tensor->element, wanted);
    if (isnan(wanted) ? isfinite(got) : !(fabs(got - wanted) <= bound))
        trial_fail(trial, "%s[%lld] is %.9g, not %.9g within %.3g", tensor->name, (long long)i, got, wanted, bound);
    else if (bound > 0)
        trial->worst = fmax(trial->worst, fabs(got - wanted) / bound);
}

static void run_trial(Trial *trial, Case *run, const void *shape) {
    run(trial, shape);
    for (int t = 0; t < trial->tensor_count; t++) {
        Tensor *tensor = &trial->tensors[t];
        for (int64_t i = 0; i < tensor->count && !tensor->scratch && !trial->repeating && !trial->failed; i++)
            compare_element(trial, tensor, i);
        trial->ops->release(trial->backend, guarded_start(trial, tensor), guarded_bytes(trial, tensor));
        free(tensor->values);
    }
}

PRINTF_LIKE(2) static void log_line(const Suite *suite, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(suite->options.log, format, arguments);
    va_end(arguments);
    fputc('\n', suite->options.log);
    fflush(suite->options.log);
}

static void run_case(Suite *suite, Case *run, const void *shape, const char *name) {
    enum { FIRST, AGAIN, MISALIGNED, WAYS };
    static const char *const ways[WAYS] = {"", " when run again", " when misaligned"};
    const char *type = backend_precision(suite->backend);
    uint64_t digest = 0;
    double worst = 0;
    suite->report.cases++;
    for (int way = FIRST; way < WAYS; way++) {
        Trial trial = {.backend = suite->backend,
                       .ops = suite->backend->ops,
                       .repeating = way == AGAIN,
                       .misaligned = way == MISALIGNED};
        run_trial(&trial, run, shape);
        Error error;
        if ((suite->broken = !trial.ops->synchronize(trial.backend, &error)))
            trial_fail(&trial, "%s", error.message);
        if (way == AGAIN && trial.digest != digest)
            trial_fail(&trial, "gave other bits");
        if (trial.failed) {
            log_line(suite, "FAILED %s %s%s: %s", type, name, ways[way], trial.failure);
            suite->report.failures++;
            return;
        }
        digest = trial.digest;
        worst = fmax(worst, trial.worst);
        suite->report.digest = random_derive(suite->report.digest, digest);
    }
    if (suite->options.verbose)
        log_line(suite, "ok %.2f %s %s", worst, type, name);
}

void suite_run(Suite *suite, Case *run, const void *shape, const char *format, ...) {
    char name[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    if (suite->options.filter && !strstr(name, suite->options.filter))
        return;
    if (suite->broken)
        suite->report.not_run++;
    else
        run_case(suite, run, shape, name);
}

DType suite_dtype(const Suite *suite) {
    return suite->backend->dtype;
}

bool suite_is_on_cpu(const Suite *suite) {
    return strcmp(suite->backend->device, "cpu") == 0;
}

bool suite_is_large(const Suite *suite) {
    return suite->options.large;
}

static const struct {
    const char *name;
    void (*run)(Suite *suite);
} FAMILIES[] = {{"matmul", matmul_cases},
                {"packed", packed_cases},
                {"attention", attention_cases},
                {"row", row_cases},
                {"norm", norm_cases},
                {"activation", activation_cases},
                {"loss", loss_cases},
                {"optimizer", optimizer_cases},
                {"convolution", convolution_cases},
                {"delta_rule", delta_rule_cases}};

const char *op_family(size_t index) {
    return index < COUNT_OF(FAMILIES) ? FAMILIES[index].name : NULL;
}

OpReport op_cases_run(Backend *backend, OpOptions options) {
    Suite suite = {.backend = backend, .options = options};
    suite.options.log = options.log ? options.log : stderr;
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        if (!options.family || strcmp(options.family, FAMILIES[i].name) == 0)
            FAMILIES[i].run(&suite);
    return suite.report;
}
