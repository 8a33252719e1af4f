// `tokenizer-timer FOLDER ROWS` loads a tokenizer, encodes NUL-terminated rows on one thread from a cold cache, and
// prints the CPU seconds of each, the token count, the sum of the ids, and its peak memory.
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/files.h"
#include "runtime/text/tokenizer/tokenizer.h"

// getrusage would also count the memory of the process that started this one.
static void print_peak_memory(void) {
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            printf("%s", line + 6);
    if (status)
        fclose(status);
}

static bool time_rows(Encoder *encoder, MappedFile rows, Error *error) {
    Tokens tokens = {0};
    long long count = 0, sum = 0;
    bool ok = true;
    double start = clock_seconds(CLOCK_PROCESS_CPUTIME_ID);
    for (size_t at = 0, length; ok && at < rows.size; at += length + 1) {
        length = strnlen(rows.data + at, rows.size - at);
        tokens.count = 0;
        ok = encoder_encode(encoder, rows.data + at, length, 0, &tokens, error);
        count += (long long)tokens.count;
        for (size_t i = 0; i < tokens.count; i++)
            sum += tokens.ids[i];
    }
    printf("%f %lld %lld ", clock_seconds(CLOCK_PROCESS_CPUTIME_ID) - start, count, sum);
    tokens_free(&tokens);
    return ok;
}

int main(int argc, char **argv) {
    Error error = {.message = "usage: tokenizer-timer FOLDER ROWS"};
    double start = clock_seconds(CLOCK_PROCESS_CPUTIME_ID);
    Tokenizer *tokenizer = argc == 3 ? tokenizer_load(argv[1], &error) : NULL;
    Encoder *encoder = tokenizer ? encoder_create(tokenizer, &error) : NULL;
    printf("%f ", clock_seconds(CLOCK_PROCESS_CPUTIME_ID) - start);
    MappedFile rows = {0};
    bool ok = encoder && file_map(argv[2], ERROR_IO, &rows, &error) && time_rows(encoder, rows, &error);
    if (ok)
        print_peak_memory();
    else
        fprintf(stderr, "%s\n", error.message);
    file_unmap(&rows);
    encoder_free(encoder);
    tokenizer_free(tokenizer);
    return !ok;
}
