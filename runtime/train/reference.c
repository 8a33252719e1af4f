#include "runtime/train/reference.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/objectives/preference.h"
#include "runtime/train/round.h"

// Scores are shared and stored after each round, so a crash loses at most one.
enum { REFERENCE_VERSION = 1, ROUND_BATCHES = 16, MOST_ROUND_PAIRS = 1 << 12 };

// A file is a run of these. The checksum also covers the version, the plan and the example, so whatever is torn, stale
// or misplaced is simply scored again.
typedef struct {
    double scores[PAIR];
    uint64_t checksum;
} ReferenceEntry;

static int64_t example_at(const Trainer *trainer, const ReferencePart *part, int64_t place) {
    int64_t batch_size = trainer->plan.batch_size;
    return part->follows_plan ? plan_example(&trainer->plan, 1 + place / batch_size, place % batch_size) : place;
}

static uint64_t checksum_of(const Trainer *trainer, int64_t example, const double scores[PAIR]) {
    const Digest *plan = &trainer->inputs->identity;
    uint64_t seed = XXH3_64bits_withSeed(plan->hex, sizeof plan->hex, REFERENCE_VERSION);
    return XXH3_64bits_withSeed(scores, PAIR * sizeof *scores, random_derive(seed, (uint64_t)example));
}

static int64_t round_size(const Trainer *trainer, const ReferencePart *part) {
    return min_i64(part->feed->limits.examples * trainer->team.group->world * ROUND_BATCHES, MOST_ROUND_PAIRS);
}

// Reading

static bool read_file(const Trainer *trainer, ReferencePart *part, Error *error) {
    Path path;
    bool exists;
    MappedFile file = {0};
    if (!inputs_path(trainer->inputs, part->file_name, &path, error) || !file_exists(path.text, &exists, error) ||
        (exists && !file_map(path.text, ERROR_IO, &file, error)))
        return false;
    const ReferenceEntry *entries = (const ReferenceEntry *)file.data;
    int64_t stored = min_i64((int64_t)(file.size / sizeof *entries), part->needed), sound = 0;
    for (; sound < stored; sound++) {
        if (entries[sound].checksum != checksum_of(trainer, example_at(trainer, part, sound), entries[sound].scores))
            break;
        pulse_advance();
    }
    // Whole rounds, so that the pairs meet in the micro-batches of an attempt that was never cut short.
    part->known = sound == part->needed ? sound : sound - sound % round_size(trainer, part);
    for (int64_t place = 0; place < part->known; place++) {
        for (int side = 0; side < PAIR; side++)
            part->feed->reference[example_at(trainer, part, place)][side] = entries[place].scores[side];
        pulse_advance();
    }
    file_unmap(&file);
    return true;
}

// Only the first rank reads, since another host may see the file late.
static bool read_part(const Trainer *trainer, ReferencePart *part, Error *error) {
    const Team *team = &trainer->team;
    if (team_is_first(team) && !read_file(trainer, part, error))
        return false;
    double known = (double)part->known;
    if (!team_sum(team, &known, 1, error))
        return false;
    part->known = (int64_t)known;
    return known == 0 ||
           team_sum(team, part->feed->reference[0], PAIR * token_file_totals(part->feed->file).examples, error);
}

// A run of less than an epoch scores only the pairs that it will meet.
bool reference_read(Trainer *trainer, ReferenceScores *reference, Error *error) {
    const Plan *plan = &trainer->plan;
    bool is_short = plan->total_steps < plan->steps_per_epoch;
    ReferencePart *train = &reference->parts[0], *eval = &reference->parts[1];
    *reference = (ReferenceScores){.trainer = trainer};
    if (trainer->training.reference)
        *train =
            (ReferencePart){&trainer->training, "train.reference",
                            is_short ? plan->total_steps * plan->batch_size : plan->examples, .follows_plan = is_short};
    if (trainer->evaluation.reference)
        *eval = (ReferencePart){&trainer->evaluation, "eval.reference",
                                .needed = token_file_totals(trainer->evaluation.file).examples};
    return (!train->needed || read_part(trainer, train, error)) && (!eval->needed || read_part(trainer, eval, error));
}

bool reference_is_whole(const ReferenceScores *reference) {
    const ReferencePart *parts = reference->parts;
    return parts[0].known == parts[0].needed && parts[1].known == parts[1].needed;
}

// Scoring

typedef struct {
    const ReferenceScores *reference;
    ReferencePart *part;
    Path path;
    int descriptor; // the first rank's, or -1
    ExampleRow rows[MOST_ROUND_PAIRS];
    double scores[MOST_ROUND_PAIRS][PAIR], batch_scores[MOST_ROUND_PAIRS][PAIR];
    ReferenceEntry entries[MOST_ROUND_PAIRS];
} ReferenceScoring;

static bool finish_batch(void *context, const ObjectiveBatch *batch, const ExampleRow *rows, Error *error) {
    ReferenceScoring *scoring = context;
    if (!preference_score_answers(batch, scoring->batch_scores, error))
        return false;
    for (int i = 0; i < batch->count; i++)
        memcpy(scoring->scores[rows[i].slot], scoring->batch_scores[i], sizeof *scoring->scores);
    return true;
}

static bool keep_round(ReferenceScoring *scoring, int64_t count, Error *error) {
    const Trainer *trainer = scoring->reference->trainer;
    ReferencePart *part = scoring->part;
    for (int64_t slot = 0; slot < count; slot++) {
        const double *scores = scoring->scores[slot];
        int64_t example = example_at(trainer, part, part->known++);
        if (!isfinite(scores[CHOSEN] + scores[REJECTED]))
            return fail(error, ERROR_NON_FINITE_LOSS,
                        "before any training, the model's log-probability of pair %lld is not finite%s",
                        (long long)example, trainer->team.backend->dtype == DTYPE_F16 ? "; bf16 may help" : "");
        memcpy(part->feed->reference[example], scores, sizeof *scoring->scores);
        scoring->entries[slot] =
            (ReferenceEntry){{scores[CHOSEN], scores[REJECTED]}, checksum_of(trainer, example, scores)};
    }
    return scoring->descriptor < 0 || file_write(scoring->descriptor, scoring->entries,
                                                 count * sizeof *scoring->entries, scoring->path.text, error);
}

static bool score_round(ReferenceScoring *scoring, bool *paused, Error *error) {
    const Trainer *trainer = scoring->reference->trainer;
    const ReferencePart *part = scoring->part, *parts = scoring->reference->parts;
    Round round = {.team = &trainer->team,
                   .feed = part->feed,
                   .rows = scoring->rows,
                   .count = min_i64(round_size(trainer, part), part->needed - part->known),
                   .before = parts[0].known + parts[1].known,
                   .total = parts[0].needed + parts[1].needed,
                   .unit = "pairs",
                   .finish_batch = finish_batch,
                   .context = scoring};
    for (int64_t slot = 0; slot < round.count; slot++)
        round.rows[slot] = feed_row(part->feed, example_at(trainer, part, part->known + slot), slot);
    memset(scoring->scores, 0, round.count * sizeof *scoring->scores);
    return round_run(&round, paused, error) &&
           (*paused || (team_sum(round.team, scoring->scores[0], PAIR * round.count, error) &&
                        keep_round(scoring, round.count, error)));
}

static bool open_file(ReferenceScoring *scoring, Error *error) {
    const ReferencePart *part = scoring->part;
    const char *path = scoring->path.text;
    return inputs_path(scoring->reference->trainer->inputs, part->file_name, &scoring->path, error) &&
           (((scoring->descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) >= 0 &&
             ftruncate(scoring->descriptor, (off_t)(part->known * sizeof(ReferenceEntry))) == 0) ||
            fail_errno(error, ERROR_IO, "cannot write %s", path));
}

static bool score_part(ReferenceScoring *scoring, bool *paused, Error *error) {
    const ReferencePart *part = scoring->part;
    scoring->descriptor = -1;
    bool scored = !team_is_first(&scoring->reference->trainer->team) || open_file(scoring, error);
    while (scored && !*paused && part->known < part->needed)
        scored = score_round(scoring, paused, error);
    if (scoring->descriptor < 0)
        return scored;
    return file_finish(scoring->descriptor, scoring->path.text, scored ? error : &(Error){0}) && scored;
}

static void announce(const ReferenceScores *reference) {
    const ReferencePart *parts = reference->parts;
    int64_t total = parts[0].needed + parts[1].needed, left = total - parts[0].known - parts[1].known;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "pairs", (double)left);
    link_send_event(reference->trainer->team.link, "reference", data,
                    "Scoring %lld of the %lld pairs with the reference, which is the model as the job starts.",
                    (long long)left, (long long)total);
}

bool reference_complete(ReferenceScores *reference, bool *paused, Error *error) {
    if (reference_is_whole(reference))
        return true;
    ReferencePart *parts = reference->parts;
    ReferenceScoring *scoring = calloc(1, sizeof *scoring);
    if (!scoring)
        return fail_memory(error);
    if (team_is_first(&reference->trainer->team))
        announce(reference);
    pulse_enter("reference");
    bool scored = true;
    scoring->reference = reference;
    for (scoring->part = parts; scored && !*paused && scoring->part < parts + COUNT_OF(reference->parts);
         scoring->part++)
        scored = scoring->part->known == scoring->part->needed || score_part(scoring, paused, error);
    free(scoring);
    return scored;
}
