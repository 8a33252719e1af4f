// Generates greedily with a prepared job's model, once for each line of its input.
//
//   generation-timer JOB_FOLDER THREADS SEQUENCES PROMPT_TOKENS NEW_TOKENS
//
// A line has every prompt's ids. The reply is a line with the seconds taken, and then every sequence's new ids.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/clock.h"
#include "runtime/device/cpu/cpu_backend.h"
#include "runtime/train/inference.h"

typedef struct {
    int sequences, prompt_tokens, new_tokens;
} Work;

static bool take_turn(Generator *generator, Work work, char *line, int32_t *prompt, Error *error) {
    double start = clock_monotonic();
    GenerationRequest request = {prompt, work.prompt_tokens, .max_new_tokens = work.new_tokens};
    for (int sequence = 0, slot; sequence < work.sequences; sequence++) {
        for (int i = 0; i < work.prompt_tokens; i++)
            prompt[i] = (int32_t)strtol(line, &line, 10);
        if (!generator_add(generator, &request, &slot, error))
            return false;
    }
    while (generator_has_work(generator))
        if (!generator_advance(generator, error))
            return false;
    printf("%f", clock_monotonic() - start);
    for (int slot = 0; slot < work.sequences; slot++) {
        Generation made = generator_view(generator, slot);
        for (int i = 0; i < made.count; i++)
            printf(" %d", made.ids[i]);
        generator_drop(generator, slot);
    }
    printf("\n");
    return true;
}

static bool take_turns(Generator *generator, Work work, Error *error) {
    char *line = NULL;
    int32_t *prompt = calloc((size_t)work.prompt_tokens, sizeof *prompt);
    bool ran = prompt || fail_memory(error);
    for (size_t size = 0; ran && getline(&line, &size, stdin) > 0;)
        ran = take_turn(generator, work, line, prompt, error);
    free(line);
    free(prompt);
    return ran;
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv) {
    if (argc != 6)
        return 2;
    setlinebuf(stdout);
    static Inputs inputs;
    Error error;
    Inference inference = {0};
    Work work = {number(argv[3]), number(argv[4]), number(argv[5])};
    InferenceRequest request = {&inputs, .backend = cpu_backend_open(number(argv[2]), &error), .slots = work.sequences,
                                .context = work.prompt_tokens + work.new_tokens};
    if (request.backend && inputs_open(argv[1], &inputs, &error) && inputs_open_weights(&inputs, VERIFY_NONE, &error) &&
        inference_open(&request, &inference, &error) && take_turns(inference.generator, work, &error))
        return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
