#include "runtime/train/feed.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/data/token_writer.h"
#include "runtime/model/layers/prefix_tree.h"
#include "runtime/model/layers/rope.h"

bool feed_open(Feed *feed, PassShape shape, void *workspace, Error *error) {
    if (shape.tokens == 0)
        return true;
    engine_place_activations(feed->engine, &feed->activations, shape, workspace);
    bool has_reference = feed->file && feed->objective->compares_pairs;
    if (has_reference)
        feed->reference = calloc((size_t)token_file_totals(feed->file).examples, sizeof *feed->reference);
    feed->examples = calloc((size_t)feed->limits.examples + 1, sizeof *feed->examples);
    feed->scratch = calloc((size_t)shape.tokens, sizeof *feed->scratch);
    if (!feed->examples || !feed->scratch || (has_reference && !feed->reference))
        return fail_memory(error);
    return (feed->builder = batch_builder_create(&feed->engine->network->layout, shape.tokens, error)) != NULL;
}

void feed_close(Feed *feed) {
    batch_builder_free(feed->builder);
    free(feed->examples);
    free(feed->scratch);
    free(feed->reference);
}

static bool rotate_alike(const Feed *feed, int length, int other_length) {
    const RopeConfig *rope = &feed->engine->network->layout.config.ropes[LAYER_FULL];
    return rope_first_row(rope, length) == rope_first_row(rope, other_length);
}

static double prefix_cost(const Feed *feed, int tokens, int targets) {
    return tokens < FEWEST_SHARED_TOKENS ? 0 : network_example_cost(feed->engine->network, tokens, targets);
}

static double pair_cost(const Feed *feed, const ExampleRow *row) {
    const Network *network = feed->engine->network;
    int second = token_file_second(feed->file, row->example);
    ExampleSpan chosen = {row->example, 0, second}, rejected = {row->example, second, row->length};
    bool shares = feed->activations.use.shares && rotate_alike(feed, second, row->length - second);
    int shared = shares ? token_file_compare(feed->file, chosen, rejected).alike : 0;
    return network_example_cost(network, second, row->targets) +
           network_example_cost(network, row->length - second, 0) - prefix_cost(feed, shared, 0);
}

ExampleRow feed_row(const Feed *feed, int64_t example, int64_t place) {
    ExampleRow row = {example, .slot = place, token_file_length(feed->file, example),
                      token_file_targets(feed->file, example)};
    row.cost =
        feed->reference ? pair_cost(feed, &row) : network_example_cost(feed->engine->network, row.length, row.targets);
    return row;
}

// What follows only guides the dealing, so it may estimate: a sequence's targets are taken to be its last tokens.

// A pair can share only its prompt with the next, since its rejected answer lies between their chosen ones.
static ExampleSpan shareable_span(const Feed *feed, const ExampleRow *row, int first) {
    return (ExampleSpan){row->example, first, feed->reference ? (row->length - row->targets) / PAIR : row->length};
}

static int first_sequence_length(const Feed *feed, const ExampleRow *row) {
    return feed->reference ? token_file_second(feed->file, row->example) : row->length;
}

// Rows on either side of LongRoPE's switch part at once, as if each began with an id of its side that no token has.
static TokenComparison compare_rows(const void *context, const ExampleRow *a, const ExampleRow *b, int first) {
    enum { SHORT = END_OF_SPAN - 1, LONG = END_OF_SPAN - 2 };
    const Feed *feed = context;
    int length = first_sequence_length(feed, a), other_length = first_sequence_length(feed, b);
    if (!rotate_alike(feed, length, other_length))
        return length < other_length ? (TokenComparison){0, {SHORT, LONG}} : (TokenComparison){0, {LONG, SHORT}};
    return token_file_compare(feed->file, shareable_span(feed, a, first), shareable_span(feed, b, first));
}

static double spared_cost(const void *context, const ExampleRow *row, int tokens) {
    return prefix_cost(context, tokens, (int)max_i64(0, row->targets - (row->length - tokens)));
}

Dealing feed_dealing(const Feed *feed, const Collectives *group) {
    return (Dealing){.limits = feed->limits,
                     .overhead = network_batch_cost(feed->engine->network),
                     .rank = group->rank,
                     .world = group->world,
                     .in_step = feed_is_collective(feed),
                     .compare = feed->activations.use.shares ? compare_rows : NULL,
                     .spared = spared_cost,
                     .context = feed};
}

void feed_add(Feed *feed, const ExampleRow *row, uint64_t key) {
    int32_t *ids, *labels;
    batch_next(feed->builder, &ids, &labels);
    token_file_read(feed->file, row->example, ids, labels);
    int second = token_file_second(feed->file, row->example);
    BatchExample *example = &feed->examples[feed->count++];
    *example = (BatchExample){.class_index = token_file_class(feed->file, row->example)};
    if (!feed->reference) {
        batch_add(feed->builder, (BatchEntry){row->length, random_derive(key, (uint64_t)row->example), second,
                                              .class_index = example->class_index});
        return;
    }
    int lengths[PAIR] = {second, row->length - second};
    for (int side = 0; side < PAIR; labels += lengths[side++]) {
        example->targets[side] = count_targets(labels, lengths[side]);
        example->reference[side] = feed->reference[row->example][side];
        batch_add(feed->builder, (BatchEntry){.length = lengths[side]});
    }
}

bool feed_forward(Feed *feed, bool is_idle, ObjectiveBatch *batch, Error *error) {
    *batch = (ObjectiveBatch){
        .settings = feed->settings, .examples = feed->examples, .count = feed->count, .scratch = feed->scratch};
    feed->count = 0;
    return engine_forward(feed->engine, feed->builder, &feed->activations, &batch->pass, error) &&
           (is_idle || batch->pass.batch.examples > 0 ||
            fail(error, ERROR_INPUTS_CHANGED, "an example is longer than planned: the job's token file is damaged"));
}

bool passes_go_on(const Engine *engine, const Team *team, bool has_rows, bool *goes_on, Error *error) {
    double sums[] = {has_rows, link_pause_requested(team->link)};
    if (layout_is_sharded(&engine->network->layout) && !team_sum(team, sums, COUNT_OF(sums), error))
        return false;
    *goes_on = sums[0] > 0 && sums[1] == 0;
    return true;
}
