#include "runtime/train/feed.h"

#include <stdlib.h>

#include "runtime/data/token_writer.h"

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

ExampleRow feed_row(const Feed *feed, int64_t example, int64_t place) {
    int length = token_file_length(feed->file, example), targets = token_file_targets(feed->file, example);
    return (ExampleRow){
        example, {place}, length, targets, network_example_cost(feed->engine->network, length, targets)};
}

Dealing feed_dealing(const Feed *feed, const Collectives *group) {
    return (Dealing){feed->limits, network_batch_cost(feed->engine->network), group->rank, group->world};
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
