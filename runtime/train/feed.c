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
    batch_add(feed->builder, (BatchEntry){.length = row->length, .key = random_derive(key, (uint64_t)row->example)});
}

bool feed_forward(Feed *feed, bool is_idle, Pass *pass, Error *error) {
    return engine_forward(feed->engine, feed->builder, &feed->activations, pass, error) &&
           (is_idle || pass->batch.examples > 0 ||
            fail(error, ERROR_INPUTS_CHANGED, "an example is longer than planned: the job's token file is damaged"));
}

bool feed_goes_on(const Feed *feed, const Team *team, bool has_rows, bool *goes_on, Error *error) {
    double sums[] = {has_rows, link_pause_requested(team->link)};
    if (feed_is_collective(feed) && !team_sum(team, sums, COUNT_OF(sums), error))
        return false;
    *goes_on = sums[0] > 0 && sums[1] == 0;
    return true;
}
