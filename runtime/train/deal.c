#include "runtime/train/deal.h"

#include <math.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/protocol/channel.h"
#include "runtime/model/layers/prefix_tree.h"

typedef struct {
    const Dealing *dealing;
    const Load *before; // by rank
    ExampleRow *rows;
    int64_t count;
} Deal;

typedef struct {
    int alike;     // first tokens
    int64_t order; // as from strcmp, in a depth-first walk of the rows' tree
} Likeness;

// Rows with different forks are told apart by those, and others are read only from their fork on. So a prefix that all
// have is read once for each row, and so is a row that begins as no other does.
static Likeness likeness(const Dealing *dealing, const ExampleRow *a, const ExampleRow *b) {
    Fork x = a->fork, y = b->fork;
    if (x.alike != y.alike)
        return (Likeness){(int)min_i64(x.alike, y.alike), y.alike - x.alike};
    if (x.next != y.next)
        return (Likeness){x.alike, (int64_t)x.next - y.next};
    TokenComparison rest = dealing->compare(dealing->context, a, b, x.alike);
    return (Likeness){x.alike + rest.alike, (int64_t)rest.next[0] - rest.next[1]};
}

static double spared_after(const Dealing *dealing, const ExampleRow *previous, const ExampleRow *row) {
    return dealing->spared(dealing->context, row, likeness(dealing, previous, row).alike);
}

// `previous` is the rank's last row, if this one may share with it.
static Load with_row(const Dealing *dealing, Load load, const ExampleRow *previous, const ExampleRow *row) {
    if (!batch_has_room(dealing->limits, load.examples, load.tokens, row))
        load = (Load){.cost = load.cost + dealing->overhead, .full_batches = load.full_batches + 1};
    else if (previous && dealing->compare)
        load.cost -= spared_after(dealing, previous, row);
    return (Load){load.cost + row->cost, load.examples + 1, load.tokens + row->length, load.full_batches};
}

// The loads after each rank has taken its rows in their order.
static void add_up(const Deal *deal, Load *loads) {
    const ExampleRow *previous[MAX_RANKS] = {0};
    memmove(loads, deal->before, deal->dealing->world * sizeof *loads);
    for (const ExampleRow *row = deal->rows; row < deal->rows + deal->count; row++) {
        loads[row->rank] = with_row(deal->dealing, loads[row->rank], previous[row->rank], row);
        previous[row->rank] = row;
    }
}

static void assign_by_cost(const Deal *deal) {
    Load loads[MAX_RANKS];
    memcpy(loads, deal->before, deal->dealing->world * sizeof *loads);
    rows_sort(COSTLIEST_FIRST, deal->rows, deal->count);
    for (ExampleRow *row = deal->rows; row < deal->rows + deal->count; row++) {
        rows_pulse(row - deal->rows, deal->count);
        Load least = {.cost = INFINITY};
        for (int rank = 0; rank < deal->dealing->world; rank++) {
            Load load = with_row(deal->dealing, loads[rank], NULL, row);
            if (load.cost < least.cost) {
                least = load;
                row->rank = rank;
            }
        }
        loads[row->rank] = least;
    }
}

// Shared prefixes

static bool begins_lower(const void *context, const ExampleRow *a, const ExampleRow *b) {
    int64_t order = likeness(context, a, b).order;
    return order ? order < 0 : a->slot < b->slot;
}

static void sort_by_tokens(const Deal *deal) {
    rows_sort((RowOrder){begins_lower, deal->dealing}, deal->rows, deal->count);
}

static void find_forks(const Deal *deal) {
    for (ExampleRow *row = deal->rows; row < deal->rows + deal->count; row++) {
        TokenComparison found = deal->dealing->compare(deal->dealing->context, row, deal->rows, 0);
        row->fork = (Fork){found.alike, found.next[0]};
    }
}

static bool has_much_to_share(const Deal *deal) {
    double cost = 0, spared = 0;
    find_forks(deal);
    sort_by_tokens(deal);
    for (const ExampleRow *row = deal->rows; row < deal->rows + deal->count; row++) {
        cost += row->cost;
        spared += row > deal->rows ? spared_after(deal->dealing, row - 1, row) : 0;
    }
    return spared * SHARING_SPARES_ONE_IN >= cost;
}

static double highest_load(const Deal *deal) {
    Load loads[MAX_RANKS];
    double highest = 0;
    add_up(deal, loads);
    for (int rank = 0; rank < deal->dealing->world; rank++)
        highest = fmax(highest, loads[rank].cost);
    return highest;
}

// The cost of the rank's next micro-batch, which begins at row `*next` or later. Moves that past it.
static double take_batch(const Deal *deal, int rank, int64_t *next) {
    Load load = {0};
    for (const ExampleRow *previous = NULL; *next < deal->count; ++*next) {
        const ExampleRow *row = &deal->rows[*next];
        if (row->rank != rank)
            continue;
        rows_pulse(*next, deal->count);
        if (previous && !batch_has_room(deal->dealing->limits, load.examples, load.tokens, row))
            break;
        load = with_row(deal->dealing, load, previous, row);
        previous = row;
    }
    return load.cost;
}

static double time_in_step(const Deal *deal) {
    int64_t next[MAX_RANKS] = {0};
    for (double time = 0;; time += deal->dealing->overhead) {
        double slowest = 0;
        for (int rank = 0; rank < deal->dealing->world; rank++)
            slowest = fmax(slowest, take_batch(deal, rank, &next[rank]));
        if (slowest == 0)
            return time;
        time += slowest;
    }
}

static double time_to_finish(const Deal *deal) {
    return deal->dealing->in_step ? time_in_step(deal) : highest_load(deal);
}

// Gives each rank in turn as long a run as keeps its cost within the quota. Returns whether that takes all the rows.
static bool cut_into_runs(const Deal *deal, double quota, bool assigns) {
    ExampleRow *row = deal->rows, *end = row + deal->count;
    for (int rank = 0; rank < deal->dealing->world; rank++) {
        Load load = deal->before[rank];
        for (const ExampleRow *previous = NULL; row < end; previous = row++) {
            if ((load = with_row(deal->dealing, load, previous, row)).cost > quota)
                break;
            row->rank = assigns ? rank : row->rank;
        }
    }
    return row == end;
}

// Searches for the least quota that runs can keep, below the cost of the ranks that the rows have.
static void assign_runs_if_sooner(const Deal *deal) {
    enum { HALVINGS = 10 };
    double to_beat = highest_load(deal), enough = to_beat, too_little = 0;
    for (int i = 0; i < HALVINGS; i++) {
        double quota = (enough + too_little) / 2;
        *(cut_into_runs(deal, quota, false) ? &enough : &too_little) = quota;
    }
    if (enough < to_beat)
        cut_into_runs(deal, enough, true);
}

static bool is_in_costlier_batch(const void *context, const ExampleRow *a, const ExampleRow *b) {
    return a->batch_cost != b->batch_cost ? a->batch_cost > b->batch_cost : begins_lower(context, a, b);
}

// Cuts the order into micro-batches as if one rank had it all, and gives those out in turn, costliest first. The last
// may be short, so it stays last.
static void assign_whole_batches(const Deal *deal) {
    ExampleRow *rows = deal->rows;
    for (int64_t i = 0; i < deal->count; i++)
        rows[i].rank = 0;
    for (int64_t i = 0, end = 0; i < deal->count;)
        for (double cost = take_batch(deal, 0, &end); i < end; i++)
            rows[i].batch_cost = end < deal->count ? cost : 0;
    rows_sort((RowOrder){is_in_costlier_batch, deal->dealing}, rows, deal->count);
    for (int64_t i = 0, end = 0, turn = 0; i < deal->count; turn++)
        for (take_batch(deal, 0, &end); i < end; i++)
            rows[i].rank = (int)(turn % deal->dealing->world);
}

// Takes rows that are assigned by cost, and leaves them so unless that is clearly slower.
static void bring_alike_together(const Deal *deal) {
    const Dealing *dealing = deal->dealing;
    double by_cost = time_to_finish(deal);
    sort_by_tokens(deal);
    if (dealing->in_step && deal->count > dealing->world * dealing->limits.examples)
        assign_whole_batches(deal);
    else
        assign_runs_if_sooner(deal);
    if ((by_cost - time_to_finish(deal)) * SHARING_SPARES_ONE_IN < by_cost)
        assign_by_cost(deal);
}

int64_t deal_rows(const Dealing *dealing, Load *loads, ExampleRow *rows, int64_t count) {
    Dealing in_force = *dealing;
    Deal deal = {.dealing = &in_force, .before = loads, .rows = rows, .count = count};
    if (in_force.compare && !has_much_to_share(&deal))
        in_force.compare = NULL;
    assign_by_cost(&deal);
    if (in_force.compare)
        bring_alike_together(&deal);
    add_up(&deal, loads);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++)
        if (rows[i].rank == dealing->rank)
            rows[kept++] = rows[i];
    return kept;
}
