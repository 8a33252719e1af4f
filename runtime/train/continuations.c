#include "runtime/train/continuations.h"

#include <stdlib.h>

enum { FREE_SLOT = -1 };

typedef struct {
    const GenerationRoom *room;
    Continuations work;
    Generator *generator;
    int64_t *in_slot; // [slots] which continuation
    int64_t started, done;
} Continuing;

static bool fill_slots(Continuing *self, Error *error) {
    for (; self->started < self->work.count && generator_has_room(self->generator); self->started++) {
        GenerationRequest request;
        int slot;
        if (!self->work.describe(self->work.context, self->started, &request, error) ||
            !generator_add(self->generator, &request, &slot, error))
            return fail_within(error, ERROR_INPUTS_CHANGED, "cannot continue a prompt of the job");
        self->in_slot[slot] = self->started;
    }
    return true;
}

static bool review_slots(Continuing *self, Error *error) {
    for (int slot = 0; slot < self->room->shape.slots; slot++) {
        if (self->in_slot[slot] == FREE_SLOT)
            continue;
        Generation so_far = generator_view(self->generator, slot);
        bool is_done = so_far.finish != FINISH_NONE;
        if (!self->work.review(self->work.context, self->in_slot[slot], so_far, &is_done, error))
            return false;
        if (is_done) {
            generator_drop(self->generator, slot);
            self->in_slot[slot] = FREE_SLOT;
            self->done++;
        }
    }
    return true;
}

static bool run_passes(Continuing *self, Error *error) {
    const GenerationRoom *room = self->room;
    for (int slot = 0; slot < room->shape.slots; slot++)
        self->in_slot[slot] = FREE_SLOT;
    for (bool goes_on; passes_go_on(room->engine, room->team, self->done < self->work.count, &goes_on, error);) {
        if (!goes_on)
            return true;
        if (!fill_slots(self, error) || !generator_advance(self->generator, error) || !review_slots(self, error))
            return false;
    }
    return false;
}

bool continuations_run(const GenerationRoom *room, Continuations work, bool *abandoned, Error *error) {
    Continuing self = {room, work, .in_slot = calloc((size_t)room->shape.slots, sizeof *self.in_slot)};
    bool ran = (self.in_slot || fail_memory(error)) &&
               (self.generator = generator_open(room->engine, room->shape, room->workspace, error)) &&
               run_passes(&self, error);
    generator_close(self.generator);
    free(self.in_slot);
    double left_out = (double)(work.count - self.done);
    ran = ran && team_sum(room->team, &left_out, 1, error);
    *abandoned = left_out > 0;
    return ran;
}
