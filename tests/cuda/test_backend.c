// How the CUDA back end waits, fails and falls back, on the emulated GPU.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/device/cuda/staging.h"
#include "tests/cuda/emulated.h"

enum { ROWS = 4, WIDTH = 8 };
static const Heads GROUPED_HEADS = {.query = 14, .key_value = 2, .size = 64};

static void synchronize(Backend *backend) {
    Error error;
    assert_ok(backend->ops->synchronize(backend, &error), &error);
}

static void *allocate(Backend *backend, size_t bytes) {
    void *memory = backend->ops->allocate(backend, bytes);
    assert_non_null(memory);
    return memory;
}

// One launch, on ROWS x WIDTH elements.
static void activate(Backend *backend, void *memory) {
    backend->ops->activation(backend, &(Activation){.out = memory, .in = memory, .rows = ROWS, .width = WIDTH});
}

static void multiply(Backend *backend, float *memory, int m) {
    backend->ops->matmul(backend, &(Matmul){.out = memory,
                                            .a = memory + 4096,
                                            .b = memory + 12288,
                                            .m = m,
                                            .n = 1,
                                            .k = 2,
                                            .out_stride = 1,
                                            .a_stride = 2,
                                            .b_stride = 1,
                                            .alpha = 1});
}

// Memory

static void memory_is_zeroed_and_running_out_does_no_harm(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    int64_t available = backend->ops->available_memory(backend);
    assert_null(backend->ops->allocate(backend, (size_t)2 << 30));

    float got[ROWS * WIDTH], zeros[ROWS * WIDTH] = {0}, *memory = allocate(backend, sizeof got);
    assert_int_equal((uintptr_t)memory % 256, 0);
    assert_int_equal(backend->ops->available_memory(backend), available - sizeof got);
    activate(backend, memory);
    Error error;
    assert_ok(backend->ops->download(backend, got, memory, sizeof got, &error), &error);
    assert_memory_equal(got, zeros, sizeof got);
    backend->ops->release(backend, memory, sizeof got);
    assert_int_equal(backend->ops->available_memory(backend), available);
    backend->ops->close(backend);
}

static void copies_larger_than_the_pinned_ring_arrive_whole(void **state) {
    (void)state;
    size_t count = (size_t)(STAGING_SEGMENTS + 2) * STAGING_SEGMENT_BYTES / sizeof(uint32_t) + 3;
    size_t bytes = count * sizeof(uint32_t);
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    uint32_t *host = malloc(bytes), *first = allocate(backend, bytes), *second = allocate(backend, bytes);
    assert_non_null(host);
    for (size_t i = 0; i < count; i++)
        host[i] = i;
    backend->ops->upload(backend, first, host, bytes);
    memset(host, 0, bytes);
    backend->ops->copy(backend, second, first, bytes);
    Error error;
    assert_ok(backend->ops->download(backend, host, second, bytes, &error), &error);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += host[i] != i;
    assert_int_equal(wrong, 0);
    free(host);
    backend->ops->release(backend, first, bytes);
    backend->ops->release(backend, second, bytes);
    backend->ops->close(backend);
}

// Waits

// On a hung GPU any wait would be endless, so the watcher ends it and counts.
typedef struct {
    int turns, patience;
    bool blames_peers, pulse_said_waiting;
} Watch;

static bool watch(void *context, bool *waiting, Error *error) {
    Watch *state = context;
    state->pulse_said_waiting |= pulse_snapshot().waiting;
    *waiting = state->blames_peers;
    return ++state->turns <= state->patience || fail(error, ERROR_COLLECTIVE_FAILED, "gave up");
}

static void uploads_and_operations_do_not_wait(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    float *memory = allocate(backend, 1 << 16), values[ROWS * WIDTH] = {0};
    Watch impatient = {0};
    cuda_backend_watch(backend, watch, &impatient);
    setenv("EMULATED_FAULT", "hang", true);
    for (int i = 0; i < 40; i++) {
        backend->ops->upload(backend, memory, values, sizeof values);
        activate(backend, memory);
        multiply(backend, memory, 1);
    }
    assert_int_equal(impatient.turns, 0);
    unsetenv("EMULATED_FAULT");
    cuda_backend_watch(backend, NULL, NULL);
    synchronize(backend);
    backend->ops->close(backend);
}

static void only_finished_work_advances_the_pulse(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    void *memory = allocate(backend, 1024);
    synchronize(backend);
    uint64_t work = pulse_snapshot().work;
    synchronize(backend);
    activate(backend, memory);
    assert_int_equal(pulse_snapshot().work, work);
    synchronize(backend);
    assert_int_equal(pulse_snapshot().work, work + 1);
    backend->ops->close(backend);
}

// The emulation aborts if the driver's queue fills. This operation has the most launches.
static void a_host_that_is_far_ahead_waits_with_a_live_pulse(void **state) {
    (void)state;
    enum { TOKENS = 128, OPERATIONS = 144 };
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    float *memory = allocate(backend, 1 << 18);
    int32_t *starts = allocate(backend, 2 * sizeof *starts);
    backend->ops->upload(backend, starts, (int32_t[]){0, 1}, 2 * sizeof *starts);
    DeltaRuleBackward op = {.forward = {.qkv = memory,
                                        .gates = memory,
                                        .log_rate = memory,
                                        .step_bias = memory,
                                        .starts = starts,
                                        .workspace = memory + 4096,
                                        .rows = TOKENS,
                                        .examples = 1,
                                        .gate_stride = 2,
                                        .heads = {1, 1, 1, 1}},
                            .d_qkv = memory + 1024,
                            .d_gates = memory + 2048,
                            .log_rate_grad = memory + 3072,
                            .d_out = memory};
    synchronize(backend);
    EmulatedCounts before = emulated_counts;
    uint64_t work = pulse_snapshot().work;
    for (int i = 0; i < OPERATIONS; i++)
        backend->ops->delta_rule_backward(backend, &op);
    assert_int_equal(emulated_counts.launches - before.launches, 8 * OPERATIONS);
    assert_int_equal(pulse_snapshot().work - work, 2 * OPERATIONS / QUEUE_OPERATIONS_PER_MARK - QUEUE_MARKS);
    assert_int_equal(emulated_counts.drains, before.drains);
    backend->ops->close(backend);
}

static void check_hang(int operations, bool blames_peers) {
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    void *memory = allocate(backend, 1024);
    synchronize(backend);
    Watch watcher = {.patience = 20, .blames_peers = blames_peers};
    cuda_backend_watch(backend, watch, &watcher);
    uint64_t work = pulse_snapshot().work;
    setenv("EMULATED_FAULT", "hang", true);
    for (int i = 0; i < operations; i++)
        activate(backend, memory);
    Error error;
    assert_false(backend->ops->synchronize(backend, &error));
    assert_int_equal(error.code, ERROR_COLLECTIVE_FAILED);
    assert_int_equal(pulse_snapshot().work, work);
    assert_int_equal(watcher.pulse_said_waiting, blames_peers);
    assert_false(pulse_snapshot().waiting);

    // Any of these would block for ever if it asked the driver to wait.
    assert_null(backend->ops->allocate(backend, 1));
    backend->ops->release(backend, memory, 1024);
    backend->ops->close(backend);
    assert_int_equal(watcher.turns, watcher.patience + 1);
    unsetenv("EMULATED_FAULT");
}

static void a_hung_gpu_stops_the_pulse_and_the_watcher_ends_the_wait(void **state) {
    (void)state;
    check_hang(1, false);
    check_hang(1, true);
    check_hang(2000, true);
}

static bool note_waiting(void *arguments) {
    **(bool **)arguments = pulse_snapshot().waiting;
    return true;
}

// The work on the other stream stands for a collective, and runs only because a first launch waits for it.
static void loading_a_kernel_beside_a_collective_counts_as_waiting(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    float *memory = allocate(backend, 1 << 16);
    cudaStream_t other;
    assert_int_equal(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking), cudaSuccess);
    setenv("EMULATED_LOADING", "lazy", true);
    for (int turn = 0; turn < 3; turn++) {
        bool in_flight = turn < 2, waiting = !in_flight, *noted = &waiting;
        cuda_backend_note_collectives(backend, in_flight);
        emulation_enqueue(other, note_waiting, &noted, sizeof noted);
        if (turn == 0)
            activate(backend, memory);
        else
            multiply(backend, memory, turn);
        assert_int_equal(waiting, in_flight);
        assert_false(pulse_snapshot().waiting);
    }
    cudaStreamDestroy(other);
    backend->ops->close(backend);
}

// Failures

static void a_fault_sticks_and_nothing_more_is_queued(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    float *memory = allocate(backend, 1 << 16), value = 0;
    setenv("EMULATED_FAULT", "illegal_address", true);
    activate(backend, memory);
    Error first, again;
    assert_false(backend->ops->download(backend, &value, memory, sizeof value, &first));
    assert_int_equal(first.code, ERROR_DEVICE_FAILED);
    assert_contains(first.message, "GPU 0 failed");
    assert_contains(first.message, "cudaErrorIllegalAddress");

    EmulatedCounts before = emulated_counts;
    activate(backend, memory);
    multiply(backend, memory, 1);
    backend->ops->upload(backend, memory, &value, sizeof value);
    assert_memory_equal(&emulated_counts, &before, sizeof before);
    assert_false(backend->ops->synchronize(backend, &again));
    assert_string_equal(again.message, first.message);
    backend->ops->close(backend);
}

static void a_failed_launch_is_reported_later_by_name(void **state) {
    (void)state;
    static const struct {
        const char *fault, *message;
    } cases[] = {{"shared_memory:0", "column_sums: invalid argument"}, {"cublas_execution", "EXECUTION_FAILED"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
        float *memory = allocate(backend, 1 << 16);
        setenv("EMULATED_FAULT", cases[i].fault, true);
        backend->ops->column_sums(backend, memory, memory + 4096, ROWS, WIDTH);
        multiply(backend, memory, 1);
        Error error;
        assert_false(backend->ops->synchronize(backend, &error));
        assert_contains(error.message, cases[i].message);
        backend->ops->close(backend);
    }
}

static void opening_says_why_it_cannot(void **state) {
    static const struct {
        const char *variable, *value;
        ErrorCode code;
        const char *message;
    } cases[] = {
        {"EMULATED_FAULT", "no_driver", ERROR_DEVICE_FAILED, "opening GPU 0: CUDA driver version is insufficient"},
        {"CUDA_VISIBLE_DEVICES", "", ERROR_DEVICE_FAILED, "no CUDA-capable device"},
        {"EMULATED_FAULT", "built_for:100", ERROR_DEVICE_FAILED, "make CUDA_ARCHS=90"},
        {"EMULATED_FAULT", "out_of_memory:0", ERROR_OUT_OF_MEMORY, "allocating its workspace"},
        {"EMULATED_FAULT", "cublas_memory", ERROR_OUT_OF_MEMORY, "cuBLASLt could not start"},
        {"EMULATED_FAULT", "illegal_address", ERROR_DEVICE_FAILED, "illegal memory access"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        reset_emulation(state);
        setenv(cases[i].variable, cases[i].value, true);
        Error error;
        assert_null(try_open_emulated(DTYPE_BF16, GROUPED_HEADS, &error));
        assert_contains(error.message, cases[i].message);
        assert_int_equal(error.code, cases[i].code);
    }
}

// Choices

static void the_heuristic_is_asked_once_for_each_shape(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    float *memory = allocate(backend, 1 << 16);
    int64_t before = emulated_counts.heuristics;
    for (int round = 0; round < 3; round++)
        for (int m = 1; m <= 30; m++)
            multiply(backend, memory, m);
    assert_int_equal(emulated_counts.heuristics - before, 30);
    multiply(backend, memory + 1, 1);
    assert_int_equal(emulated_counts.heuristics - before, 31);
    // More shapes than the cache holds; the emulation aborts if one gets another's algorithm.
    for (int m = 1; m <= 3000; m++)
        multiply(backend, memory, m);
    synchronize(backend);
    backend->ops->close(backend);
}

// Opens the back end, and tells whether it then runs attention on tensor cores.
static bool uses_tensor_cores(DType dtype, Heads heads) {
    Backend *backend = open_emulated(dtype, heads);
    char *memory = allocate(backend, 1 << 18);
    int32_t starts[] = {0, 1};
    backend->ops->upload(backend, memory, starts, sizeof starts);
    synchronize(backend);
    int64_t before = emulated_counts.tensor_core_instructions;
    Attention op = {.starts = (int32_t *)memory,
                    .log_sum_exp = (float *)(memory + 256),
                    .out = memory + 1024,
                    .qkv = memory + (1 << 16),
                    .rows = 1,
                    .examples = 1,
                    .longest = 1,
                    .scale = 1,
                    .heads = heads};
    backend->ops->attention(backend, &op);
    synchronize(backend);
    backend->ops->release(backend, memory, 1 << 18);
    backend->ops->close(backend);
    return emulated_counts.tensor_core_instructions > before;
}

static void sound_tensor_cores_pass_the_check(void **state) {
    (void)state;
    static const Heads shapes[] = {{14, 2, 64}, {2, 2, 128}, {1, 1, 8}};
    for (DType dtype = DTYPE_BF16; dtype <= DTYPE_F16; dtype++)
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            assert_true(uses_tensor_cores(dtype, shapes[i]));
            assert_int_equal(notices.count, 0);
        }
    // The largest heads fill the check's arrays. They are slow to emulate, so one type serves.
    assert_true(uses_tensor_cores(DTYPE_F16, (Heads){4, 1, 256}));
    assert_int_equal(notices.count, 0);
}

// With a block for each key head alone, most of a GPU would idle while a few blocks stream whole groups.
static void a_group_of_query_heads_is_spread_over_blocks(void **state) {
    (void)state;
    Backend *backend = open_emulated(DTYPE_BF16, (Heads){0});
    char *memory = allocate(backend, 1 << 15);
    int32_t starts[] = {0, 1};
    backend->ops->upload(backend, memory, starts, sizeof starts);
    AttentionBackward op = {.forward = {.starts = (int32_t *)memory,
                                        .log_sum_exp = (float *)(memory + 256),
                                        .out = memory + 4096,
                                        .qkv = memory + 8192,
                                        .rows = 1,
                                        .examples = 1,
                                        .longest = 1,
                                        .scale = 1,
                                        .heads = GROUPED_HEADS},
                            .row_dots = (float *)(memory + 512),
                            .d_out = memory + 12288,
                            .d_qkv = memory + 16384};
    int64_t before = emulated_counts.blocks;
    backend->ops->attention_backward(backend, &op);
    synchronize(backend);
    assert_true(emulated_counts.blocks - before >= 2 * GROUPED_HEADS.query);
    backend->ops->close(backend);
}

static void plain_attention_takes_over_and_says_why(void **state) {
    static const struct {
        const char *variable, *value;
        int size;
        const char *notice;
    } cases[] = {
        {"EMULATED_FAULT", "mma", 64, "failed its check on GPU 0 (its output was off by"},
        {"EMULATED_FAULT", "shared_memory:32768", 64, "failed its check on GPU 0 (it could not start"},
        {"EMULATED_FAULT", "built_for:75", 64, "make CUDA_ARCHS=90"},
        {"EMULATED_FAULT", "", 264, "heads of size 264"},
        {"EMULATED_CAPABILITY", "75", 64, "computes in fp32"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        reset_emulation(state);
        setenv(cases[i].variable, cases[i].value, true);
        assert_false(uses_tensor_cores(DTYPE_BF16, (Heads){1, 1, cases[i].size}));
        assert_int_equal(notices.count, 1);
        assert_contains(notices.last, cases[i].notice);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        emulated_test(memory_is_zeroed_and_running_out_does_no_harm),
        emulated_test(copies_larger_than_the_pinned_ring_arrive_whole),
        emulated_test(uploads_and_operations_do_not_wait),
        emulated_test(only_finished_work_advances_the_pulse),
        emulated_test(a_host_that_is_far_ahead_waits_with_a_live_pulse),
        emulated_test(a_hung_gpu_stops_the_pulse_and_the_watcher_ends_the_wait),
        emulated_test(loading_a_kernel_beside_a_collective_counts_as_waiting),
        emulated_test(a_fault_sticks_and_nothing_more_is_queued),
        emulated_test(a_failed_launch_is_reported_later_by_name),
        emulated_test(opening_says_why_it_cannot),
        emulated_test(the_heuristic_is_asked_once_for_each_shape),
        emulated_test(sound_tensor_cores_pass_the_check),
        emulated_test(a_group_of_query_heads_is_spread_over_blocks),
        emulated_test(plain_attention_takes_over_and_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
