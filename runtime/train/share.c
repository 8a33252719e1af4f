#include "runtime/train/share.h"

#include <stdlib.h>

double row_cost(const ModelConfig *config, int length, int targets) {
    double width = config->width, queries = (double)config->heads.query * config->heads.size;
    double keys = (double)config->heads.key_value * config->heads.size;
    double mlp = (config->family == FAMILY_GPT2 ? 2.0 : 3.0) * config->mlp_width;
    double per_token = width * (2 * queries + 2 * keys + mlp) + queries * length;
    return per_token * config->layers * length + width * config->vocabulary * targets;
}

double batch_cost(const ModelConfig *config) {
    enum { EQUIVALENT_TOKENS = 48 };
    return row_cost(config, EQUIVALENT_TOKENS, EQUIVALENT_TOKENS);
}

static int costliest_first(const void *left, const void *right) {
    const Row *a = left, *b = right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? 1 : -1;
    return (a->first_target > b->first_target) - (a->first_target < b->first_target);
}

typedef struct {
    double cost;
    int64_t examples, tokens; // of its last micro-batch
} Load;

static Load with_row(Load load, const Row *row, BatchLimits limits, double overhead) {
    if (load.examples == limits.examples || load.tokens + row->length > limits.tokens)
        load = (Load){.cost = load.cost + overhead};
    return (Load){load.cost + row->cost, load.examples + 1, load.tokens + row->length};
}

int64_t share_rows(Row *rows, int64_t count, BatchLimits limits, double overhead, int rank, int world) {
    Load loads[MAX_RANKS] = {0};
    qsort(rows, (size_t)count, sizeof *rows, costliest_first);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        int chosen = 0;
        Load least = with_row(loads[0], &rows[i], limits, overhead);
        for (int other = 1; other < world; other++) {
            Load load = with_row(loads[other], &rows[i], limits, overhead);
            if (load.cost < least.cost) {
                least = load;
                chosen = other;
            }
        }
        loads[chosen] = least;
        if (chosen == rank)
            rows[kept++] = rows[i];
    }
    return kept;
}

int64_t share_next_batch(const Row *rows, int64_t count, BatchLimits limits) {
    int64_t taken = 0, tokens = 0;
    while (taken < count && taken < limits.examples && (tokens += rows[taken].length) <= limits.tokens)
        taken++;
    return taken;
}
