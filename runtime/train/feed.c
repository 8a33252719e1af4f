#include "runtime/train/feed.h"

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
    batch_add(feed->builder, row->length, random_derive(key, (uint64_t)row->example));
}

bool feed_forward(Feed *feed, int64_t rows, Pass *pass, Error *error) {
    if (rows == 0)
        return fail(error, ERROR_INPUTS_CHANGED, "an example is longer than planned: the job's token file is damaged");
    return engine_forward(feed->engine, feed->builder, &feed->activations, pass, error);
}
