// `llama-cpp-score MODEL TEXT [wide]` prints, a line each, llama.cpp's log-probability of every token after the first.
// With `wide`, keys and values are cached in fp32.
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 512 };

static double log_probability(const float *logits, int count, llama_token token) {
    double largest = logits[0], sum = 0;
    for (int i = 1; i < count; i++)
        largest = fmax(largest, logits[i]);
    for (int i = 0; i < count; i++)
        sum += exp(logits[i] - largest);
    return logits[token] - largest - log(sum);
}

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model *model = argc >= 3 ? llama_model_load_from_file(argv[1], llama_model_default_params()) : NULL;
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = CONTEXT;
    settings.n_threads = settings.n_threads_batch = 1;
    if (argc > 3)
        settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = model ? llama_init_from_model(model, settings) : NULL;
    if (!context)
        return EXIT_FAILURE;

    const struct llama_vocab *vocabulary = llama_model_get_vocab(model);
    llama_token tokens[CONTEXT];
    int8_t wanted[CONTEXT];
    memset(wanted, true, sizeof wanted);
    int count = llama_tokenize(vocabulary, argv[2], (int)strlen(argv[2]), tokens, CONTEXT, true, true);
    if (count < 0 || llama_decode(context, (llama_batch){.n_tokens = count, .token = tokens, .logits = wanted}) != 0)
        return EXIT_FAILURE;
    for (int i = 1; i < count; i++)
        printf("%.9g\n",
               log_probability(llama_get_logits_ith(context, i - 1), llama_vocab_n_tokens(vocabulary), tokens[i]));
    llama_free(context);
    llama_model_free(model);
    return EXIT_SUCCESS;
}
