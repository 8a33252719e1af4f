#include "runtime/generate/generator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/layers/rope.h"
#include "runtime/objectives/cross_entropy.h"

// Tall enough for a product to be near its best speed, and short enough that other sequences do not wait long.
enum { HOST_PIECE_TOKENS = 256, DEVICE_PIECE_TOKENS = 1024 };

typedef struct {
    int32_t *ids; // the prompt's, then the new ones; NULL in a free slot
    int prompt_length, length, limit;
    int cached;       // how many of them have been through the model
    bool is_decoding; // all have but the last, which the model chose
    int64_t arrival;
    DrawSettings draw;
    int32_t *stop_ids;
    int stop_id_count;
    GeneratedText text;
    FinishReason finish, finish_at_limit;
} Sequence;

struct Generator {
    const Engine *engine;
    Activations activations;
    BatchBuilder *builder;
    Sequence *sequences; // [slots]
    int64_t arrivals;
    bool decoded_last;

    // [slots] for the pass's targets
    Sequence **targets;
    int32_t *likeliest;
    float *losses;
    // [vocabulary] for one draw
    void *stored_logits;
    float *logits;
    DrawCandidate *candidates;
};

PassShape generator_shape(const Backend *device, int slots, int context) {
    int64_t piece = min_i64(device->host_memory ? HOST_PIECE_TOKENS : DEVICE_PIECE_TOKENS, (int64_t)slots * context);
    return (PassShape){PASS_FORWARD_ONLY, (int)max_i64(piece, slots), .head_rows = slots, .slots = slots,
                       .context = context};
}

static int slot_count(const Generator *self) {
    return self->activations.shape.slots;
}

static const ModelConfig *config_of(const Generator *self) {
    return &self->engine->network->layout.config;
}

static bool allocate(Generator *self, Error *error) {
    size_t slots = (size_t)slot_count(self), vocabulary = (size_t)config_of(self)->vocabulary;
    return ((self->sequences = calloc(slots, sizeof *self->sequences)) &&
            (self->targets = calloc(slots, sizeof(Sequence *))) &&
            (self->likeliest = calloc(slots, sizeof *self->likeliest)) &&
            (self->losses = calloc(slots, sizeof *self->losses)) &&
            (self->stored_logits = calloc(vocabulary, sizeof(float))) &&
            (self->logits = calloc(vocabulary, sizeof *self->logits)) &&
            (self->candidates = calloc(vocabulary, sizeof *self->candidates))) ||
           fail_memory(error);
}

Generator *generator_open(const Engine *engine, PassShape shape, void *workspace, Error *error) {
    Generator *self = calloc(1, sizeof *self);
    if (!self) {
        fail_memory(error);
        return NULL;
    }
    self->engine = engine;
    engine_place_activations(engine, &self->activations, shape, workspace);
    if (allocate(self, error) && (self->builder = batch_builder_create(&engine->network->layout, shape.tokens, error)))
        return self;
    generator_close(self);
    return NULL;
}

void generator_close(Generator *self) {
    if (!self)
        return;
    for (int slot = 0; self->sequences && slot < slot_count(self); slot++)
        generator_drop(self, slot);
    batch_builder_free(self->builder);
    free(self->sequences);
    free(self->targets);
    free(self->likeliest);
    free(self->losses);
    free(self->stored_logits);
    free(self->logits);
    free(self->candidates);
    free(self);
}

// Slots

static int find_free_slot(const Generator *self) {
    for (int slot = 0; slot < slot_count(self); slot++)
        if (!self->sequences[slot].ids)
            return slot;
    return -1;
}

static bool goes_on(const Sequence *sequence) {
    return sequence->ids && sequence->finish == FINISH_NONE;
}

bool generator_has_room(const Generator *self) {
    return find_free_slot(self) >= 0;
}

bool generator_has_work(const Generator *self) {
    for (int slot = 0; slot < slot_count(self); slot++)
        if (goes_on(&self->sequences[slot]))
            return true;
    return false;
}

static bool check_prompt(const Generator *self, const GenerationRequest *request, Error *error) {
    int context = self->activations.shape.context, vocabulary = config_of(self)->vocabulary;
    if (request->prompt_length < 1 || request->prompt_length > context)
        return fail(error, ERROR_INVALID_SPEC, "the prompt has %d tokens, and must have 1 to %d",
                    request->prompt_length, context);
    for (int i = 0; i < request->prompt_length; i++)
        if (request->prompt[i] < 0 || request->prompt[i] >= vocabulary)
            return fail(error, ERROR_INVALID_SPEC, "the prompt has the token %d, and the model's vocabulary is %d",
                        request->prompt[i], vocabulary);
    return true;
}

static bool start_sequence(Generator *self, Sequence *sequence, const GenerationRequest *request, Error *error) {
    int length = request->prompt_length, room = self->activations.shape.context - length;
    *sequence = (Sequence){.prompt_length = length,
                           .length = length,
                           .limit = length + (int)max_i64(0, min_i64(request->max_new_tokens, room)),
                           .arrival = self->arrivals++,
                           .draw = request->draw,
                           .stop_id_count = request->stop_id_count,
                           .finish_at_limit = request->max_new_tokens <= room ? FINISH_LENGTH : FINISH_CONTEXT};
    if (!(sequence->ids = calloc((size_t)sequence->limit + request->stop_id_count, sizeof *sequence->ids)))
        return fail_memory(error);
    memcpy(sequence->ids, request->prompt, length * sizeof *sequence->ids);
    sequence->stop_ids = sequence->ids + sequence->limit;
    for (int i = 0; i < request->stop_id_count; i++)
        sequence->stop_ids[i] = request->stop_ids[i];
    if (length == sequence->limit)
        sequence->finish = sequence->finish_at_limit;
    return generated_text_start(&sequence->text, request->text, error);
}

bool generator_add(Generator *self, const GenerationRequest *request, int *slot, Error *error) {
    if ((*slot = find_free_slot(self)) < 0)
        return fail(error, ERROR_INTERNAL, "the generator has no free slot");
    if (check_prompt(self, request, error) && start_sequence(self, &self->sequences[*slot], request, error))
        return true;
    generator_drop(self, *slot);
    return false;
}

Generation generator_view(const Generator *self, int slot) {
    const Sequence *sequence = &self->sequences[slot];
    return (Generation){sequence->ids + sequence->prompt_length, sequence->length - sequence->prompt_length,
                        buffer_text(&sequence->text.text), sequence->text.settled, sequence->finish};
}

void generator_drop(Generator *self, int slot) {
    Sequence *sequence = &self->sequences[slot];
    free(sequence->ids);
    generated_text_free(&sequence->text);
    *sequence = (Sequence){0};
}

// What a pass holds. Prompts and new tokens never share one, since their products round differently.

static void add_piece(Generator *self, Sequence *sequence, int length, int *targets) {
    int32_t *ids, *labels;
    batch_next(self->builder, &ids, &labels);
    memcpy(ids, sequence->ids + sequence->cached, length * sizeof *ids);
    SequencePiece piece = {sequence->length, (int)(sequence - self->sequences), sequence->cached,
                           sequence->is_decoding};
    batch_add(self->builder, (BatchEntry){.length = length, .piece = piece});
    if ((sequence->cached += length) == sequence->length)
        self->targets[(*targets)++] = sequence;
}

static Sequence *find_earliest_prompt(const Generator *self) {
    Sequence *earliest = NULL;
    for (Sequence *one = self->sequences; one < self->sequences + slot_count(self); one++)
        if (goes_on(one) && !one->is_decoding && one->cached < one->length &&
            (!earliest || one->arrival < earliest->arrival))
            earliest = one;
    return earliest;
}

static void fill_batch(Generator *self) {
    int targets = 0;
    bool may_decode = !self->decoded_last || !find_earliest_prompt(self);
    for (Sequence *one = self->sequences; may_decode && one < self->sequences + slot_count(self); one++)
        if (goes_on(one) && one->is_decoding)
            add_piece(self, one, 1, &targets);
    if ((self->decoded_last = targets > 0))
        return;
    Sequence *next;
    for (int room = self->activations.shape.tokens; room > 0 && (next = find_earliest_prompt(self));) {
        int length = (int)min_i64(room, next->length - next->cached);
        add_piece(self, next, length, &targets);
        room -= length;
    }
}

// What it gives

// The head has a row for each slot, so the logits of all targets are still there.
static bool draw(const Generator *self, int target, int32_t *id, Error *error) {
    Backend *backend = self->engine->backend;
    const Sequence *sequence = self->targets[target];
    const ModelConfig *config = config_of(self);
    size_t size = dtype_size(backend->dtype), stride = size * tensor_padded_rows(self->engine->network->layout.head);
    if (!backend->ops->download(backend, self->stored_logits, (char *)self->activations.logits + target * stride,
                                size * config->vocabulary, error))
        return false;
    dtype_to_floats(self->logits, self->stored_logits, backend->dtype, (size_t)config->vocabulary);
    for (int i = 0; config->soft_cap != 0 && i < config->vocabulary; i++)
        self->logits[i] = config->soft_cap * tanhf(self->logits[i] / config->soft_cap);
    *id = draw_token(sequence->draw, sequence->length, self->logits, config->vocabulary, self->candidates);
    return true;
}

static bool finish(Sequence *sequence, FinishReason reason, Error *error) {
    bool ended = generated_text_end(&sequence->text, error);
    sequence->finish = sequence->text.is_stopped ? FINISH_STOP_STRING : reason;
    return ended;
}

static bool extend(const Generator *self, Sequence *sequence, int32_t id, Error *error) {
    sequence->ids[sequence->length++] = id;
    // LongRoPE's frequencies go by the whole length, so where they change, the sequence goes through again.
    const RopeConfig *rope = &config_of(self)->ropes[LAYER_FULL];
    sequence->is_decoding = rope_first_row(rope, sequence->length) == rope_first_row(rope, sequence->cached);
    if (!sequence->is_decoding)
        sequence->cached = 0;
    if (is_among_ids(id, sequence->stop_ids, sequence->stop_id_count))
        return finish(sequence, FINISH_STOP_ID, error);
    if (!generated_text_add(&sequence->text, id, error))
        return false;
    return (!sequence->text.is_stopped && sequence->length < sequence->limit) ||
           finish(sequence, sequence->finish_at_limit, error);
}

static bool take_target(const Generator *self, int target, Error *error) {
    Sequence *sequence = self->targets[target];
    int32_t id = self->likeliest[target];
    if (!isfinite(self->losses[target]))
        return finish(sequence, FINISH_NOT_FINITE, error);
    return (sequence->draw.temperature == 0 || draw(self, target, &id, error)) && extend(self, sequence, id, error);
}

bool generator_advance(Generator *self, Error *error) {
    Backend *backend = self->engine->backend;
    Pass pass;
    fill_batch(self);
    if (!engine_forward(self->engine, self->builder, &self->activations, &pass, error))
        return false;
    pass.batch.is_thin = true; // the head has a row for each sequence, however long the pieces are
    int targets = pass.batch.targets;
    if (!cross_entropy_fetch(&pass, 0, self->losses, error) ||
        !backend->ops->download(backend, self->likeliest, self->activations.predicted,
                                targets * sizeof *self->likeliest, error))
        return false;
    for (int target = 0; target < targets; target++)
        if (!take_target(self, target, error))
            return false;
    return true;
}
