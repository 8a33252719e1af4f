#include "runtime/train/memory_advice.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/pulse.h"
#include "runtime/model/weights/stored_nf4.h"

// It builds a network of its own, since the question may be about another.
static bool would_fit(MemoryQuestion question) {
    Error error;
    Network network;
    MemoryPlan plan;
    question.network = &network;
    question.last_execution = NULL;
    bool fits = inputs_build_network(question.inputs, question.source.lora, &network, &error) &&
                memory_plan(&question, &plan, &error) && memory_fits(&plan);
    network_free(&network);
    pulse_advance();
    return fits;
}

// Sets `*setting`, which the question reads, to the value nearest its own that fits, going no further than `furthest`.
static bool find_nearest(const MemoryQuestion *question, int64_t *setting, int64_t furthest) {
    int64_t failing = *setting, fitting = furthest;
    *setting = furthest;
    if (!would_fit(*question))
        return false;
    while (llabs(fitting - failing) > 1) {
        *setting = (failing + fitting) / 2;
        if (would_fit(*question))
            fitting = *setting;
        else
            failing = *setting;
    }
    *setting = fitting;
    return true;
}

// Adds a change to a list of alternatives, and returns true.
PRINTF_LIKE(2) static bool offer(Buffer *changes, const char *format, ...) {
    char change[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(change, sizeof change, format, arguments);
    va_end(arguments);
    buffer_printf(changes, "%s%s", changes->length ? ", or " : "", change);
    return true;
}

// Changes that keep the result. Here and below, each function returns whether it offered one.

static bool try_settings(MemoryQuestion question, Buffer *changes) {
    MemoryQuestion shrinking = question, sharded = question;
    shrinking.may_shrink = question.may_shrink = true;
    sharded.sharding = question.sharding = SHARDING_AUTO;
    return (would_fit(shrinking) && offer(changes, "args.auto_find_batch_size true")) ||
           (would_fit(sharded) && offer(changes, "sharding \"auto\"")) ||
           (would_fit(question) && offer(changes, "args.auto_find_batch_size true with sharding \"auto\""));
}

// More workers on one CPU only divide the same free memory further.
static bool try_workers(MemoryQuestion question, Buffer *changes) {
    const Spec *spec = question.spec;
    bool on_cpu = question.device.host_memory;
    int64_t on_nodes = SPEC_MAX_CPU_WORKERS * max_i64(1, spec->nodes); // nor has a host more GPUs
    if ((on_cpu && !spec->memory_limit_bytes) ||
        !find_nearest(&question, &question.world, min_i64(on_cpu ? on_nodes : INT64_MAX, SPEC_MAX_WORKERS)))
        return false;
    bool outgrows_devices = spec->devices && question.world > cJSON_GetArraySize(spec->devices);
    return offer(changes, "workers %lld%s", (long long)question.world,
                 question.world > on_nodes ? " on more nodes"
                 : outgrows_devices        ? " with as many devices"
                                           : "");
}

// Changes that alter it

// On a CPU, bf16 makes no buffer smaller.
static bool try_precision(MemoryQuestion question, Buffer *changes) {
    if (question.device.host_memory || question.device.dtype != DTYPE_F32)
        return false;
    question.device.dtype = DTYPE_BF16;
    return would_fit(question) && offer(changes, "args.bf16 true");
}

static bool try_quantization(MemoryQuestion question, const char *besides, Buffer *changes) {
    const QuantizationSpec *asked = question.source.quantization;
    QuantizationSpec quantization = asked ? *asked : (QuantizationSpec){.bnb_4bit_quant_type = "nf4"};
    if ((asked && !question.spec->has.quantization) || stored_nf4_any(question.source.weights))
        return false; // the model's own stands
    question.source.quantization = &quantization;
    if (!asked && would_fit(question))
        return offer(changes, "%squantization \"nf4\"", besides);
    quantization.bnb_4bit_use_double_quant = true;
    return would_fit(question) && offer(changes, "%squantization \"nf4\" with bnb_4bit_use_double_quant", besides);
}

static bool try_lora(MemoryQuestion question, Buffer *changes) {
    LoraSpec lora = {0};
    Error error;
    question.source.lora = &lora;
    bool offered =
        fields_fill(LORA_FIELDS, &lora, &error) &&
        (!question.source.new_tokens ||
         lora_save_token_tables(&lora, question.source.config, question.inputs->network.layout.classifies, &error)) &&
        ((would_fit(question) && offer(changes, "lora {}")) || try_quantization(question, "lora {} and ", changes));
    fields_free(LORA_FIELDS, &lora);
    return offered;
}

static bool try_rank(MemoryQuestion question, Buffer *changes) {
    enum { LEAST_USUAL_RANK = 8 };
    LoraSpec lora = *question.source.lora;
    question.source.lora = &lora;
    return !question.spec->lora.from && lora.r > LEAST_USUAL_RANK &&
           find_nearest(&question, &lora.r, LEAST_USUAL_RANK) && offer(changes, "lora.r %lld", (long long)lora.r);
}

// What max_length cuts: each sequence of a pair, or else the whole example.
typedef struct {
    int64_t longer, shorter;
} SequenceLengths;

static SequenceLengths sequences_of(const Inputs *inputs, const TokenFile *file, int64_t example) {
    int64_t second = inputs->objective->compares_pairs ? token_file_second(file, example) : 0;
    int64_t rest = token_file_length(file, example) - second;
    return (SequenceLengths){max_i64(second, rest), min_i64(second, rest)};
}

// Lowers `*max_length` until no example has more than `tokens`.
static void bound_examples(const Inputs *inputs, const TokenFile *file, int64_t tokens, int64_t *max_length) {
    for (int64_t example = 0; file && example < token_file_totals(file).examples; example++) {
        SequenceLengths own = sequences_of(inputs, file, example);
        if (own.longer + own.shorter > tokens)
            *max_length = min_i64(*max_length, max_i64(tokens - own.shorter, tokens / 2));
        pulse_advance();
    }
}

static int64_t count_cut(const Inputs *inputs, const TokenFile *file, int64_t max_length) {
    int64_t count = 0;
    for (int64_t example = 0; file && example < token_file_totals(file).examples; example++) {
        count += sequences_of(inputs, file, example).longer > max_length;
        pulse_advance();
    }
    return count;
}

// The longest example keeps at least half its tokens.
static bool try_length(MemoryQuestion question, Buffer *changes) {
    const Inputs *inputs = question.inputs;
    const TokenFile *train = question.spec->args.do_train ? inputs->train : NULL;
    question.example_tokens = max_i64(question.train_lengths.longest, question.eval_lengths.longest);
    if (!find_nearest(&question, &question.example_tokens, max_i64(2, question.example_tokens / 2)))
        return false;
    int64_t max_length = question.example_tokens;
    bound_examples(inputs, train, question.example_tokens, &max_length);
    bound_examples(inputs, inputs->eval, question.example_tokens, &max_length);
    long long cut = count_cut(inputs, train, max_length) + count_cut(inputs, inputs->eval, max_length);
    return offer(changes, "max_length %lld (which cuts %lld example%s)", (long long)max_length, cut,
                 cut == 1 ? "" : "s");
}

static void try_other_results(MemoryQuestion question, Buffer *changes) {
    if (try_precision(question, changes))
        return;
    if (!question.source.lora && question.spec->args.do_train)
        try_lora(question, changes);
    else if (!question.source.lora || !try_rank(question, changes))
        try_quantization(question, "", changes);
    try_length(question, changes);
}

static bool advise(MemoryQuestion question, const char *opening, Buffer *text) {
    Buffer keeping = {0}, altering = {0};
    if (!try_settings(question, &keeping)) {
        try_workers(question, &keeping);
        try_other_results(question, &altering);
    }
    if (keeping.length || altering.length)
        buffer_printf(text, "%s smallest change that would fit is %s", opening, buffer_text(&keeping));
    if (altering.length)
        buffer_printf(text, "%s%s, and changes the result", keeping.length ? "; on these workers it is " : "",
                      buffer_text(&altering));
    buffer_free(&keeping);
    buffer_free(&altering);
    return text->length > 0;
}

static void advise_somehow(MemoryQuestion question, Buffer *text) {
    if (advise(question, "The", text))
        return;
    question.may_shrink = true;
    question.sharding = SHARDING_AUTO;
    if (!advise(question, "With args.auto_find_batch_size true and sharding \"auto\", the", text))
        buffer_append_text(text,
                           "No small change would fit: it needs more memory, much shorter examples or a smaller model");
}

static void name_demand(const MemoryPlan *plan, Buffer *text) {
    const Demand *demand = memory_larger_demand(plan);
    bool trains = demand == &plan->train;
    const TokenFile *file = trains ? plan->question->inputs->train : plan->question->inputs->eval;
    if (plan->generation.bytes > demand->bytes)
        buffer_printf(text, "generating one sequence of up to %d tokens", plan->generation.shape.context);
    else if (!plan->question->may_shrink)
        buffer_printf(text, "a micro-batch of %d tokens for %s", demand->shape.tokens,
                      trains ? "training" : "evaluation");
    else
        buffer_printf(text, "example %lld of %s (%d tokens) alone", (long long)token_file_totals(file).longest_example,
                      trains ? "train_dataset" : "eval_dataset", demand->fewest_tokens);
}

bool memory_explain(const MemoryPlan *plan, bool was_refused, Error *error) {
    const MemoryQuestion *question = plan->question;
    long long needed = memory_needed(plan);
    Buffer text = {0}, advice = {0};
    name_demand(plan, &text);
    buffer_printf(&text, " needs %lld bytes (%.0f MiB) on each worker, %lld of them whatever the batch, but ", needed,
                  (double)needed / (1 << 20), needed - (long long)memory_workspace_bytes(plan));
    if (was_refused) {
        buffer_append_text(&text, "the device could not allocate that");
        buffer_append_text(&advice, "Set memory_limit_bytes to what it can, to be told what would fit");
    } else {
        buffer_printf(&text, "%s %lld",
                      question->spec->memory_limit_bytes ? "memory_limit_bytes is" : "the free memory is only",
                      (long long)question->limit);
        advise_somehow(*question, &advice);
    }
    error_set(error, ERROR_OUT_OF_MEMORY, "%s. %s", buffer_text(&text), buffer_text(&advice));
    buffer_free(&text);
    buffer_free(&advice);
    return false;
}
