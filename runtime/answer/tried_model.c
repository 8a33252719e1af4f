#include "runtime/answer/tried_model.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"

// A model's own context can be so long that its keys and values would outweigh it many times.
enum { MOST_SLOTS = 4, USUAL_CONTEXT = 8192, LEAST_CONTEXT = 256 };

static bool open_text(TriedModel *self, const Spec *spec, const Inputs *inputs, Error *error) {
    Path folder, file;
    PathKind kind;
    if (!inputs_path(inputs, "model", &folder, error) || !inputs_path(inputs, "model/tokenizer.json", &file, error) ||
        !path_inspect(file.text, &kind, error))
        return false;
    if (kind == PATH_ABSENT)
        return fail_field(error, ERROR_BAD_MODEL, "model", "the job had no tokenizer, so its model cannot write text");
    if (!(self->tokenizer = tokenizer_load(folder.text, error)) ||
        !(self->prompts.encoder = encoder_create(self->tokenizer, error)))
        return false;
    self->chat = chat_template_open(self->tokenizer, NULL, spec->chat_template_kwargs, &self->no_chat);
    if (self->chat || !error_blames_machine(&self->no_chat))
        return true;
    *error = self->no_chat;
    return false;
}

// A job that trained on plain text has not made the end of a turn one of its own.
static bool gather_stop_ids(TriedModel *self, const Inputs *inputs, Error *error) {
    if (!inference_stop_ids(inputs, &self->stop_ids, &self->stop_id_count, error))
        return false;
    int32_t *ids = realloc(self->stop_ids, (size_t)(self->stop_id_count + 1) * sizeof *ids);
    if (!ids)
        return fail_memory(error);
    ids[self->stop_id_count] = self->chat ? chat_template_turn_end(self->chat)->id : -1;
    self->stop_ids = ids;
    return true;
}

// Fewer answers at a time cost only time, so they are given up before any context is.
static bool fit(InferenceRequest *request, int64_t limit, Error *error) {
    for (int64_t bytes; inference_measure(request, &bytes, error);) {
        if (bytes <= limit)
            return true;
        if (request->slots > 1)
            request->slots /= 2;
        else if (request->context > LEAST_CONTEXT)
            request->context /= 2;
        else
            return fail(error, ERROR_OUT_OF_MEMORY, "the model needs %lld MiB on the %s device, which has %lld free",
                        (long long)(bytes >> 20), request->backend->device, (long long)(limit >> 20));
    }
    return false;
}

bool tried_model_open(TriedModel *self, const Spec *spec, Inputs *inputs, const char *trained_path, Backend *backend,
                      Error *error) {
    int context = inputs->config.context;
    InferenceRequest request = {.inputs = inputs,
                                .trained_path = trained_path,
                                .seed = (uint64_t)spec->args.seed,
                                .backend = backend,
                                .slots = MOST_SLOTS,
                                .context =
                                    (int)min_i64(context, max_i64(USUAL_CONTEXT, spec_max_length(spec, context)))};
    // Where every weight was trained, the base may be long gone.
    bool needs_base = !trained_path || inputs->source.lora;
    if (!open_text(self, spec, inputs, error) || !gather_stop_ids(self, inputs, error) ||
        (needs_base && !inputs_open_weights(inputs, VERIFY_TOUCHED, error)) ||
        !fit(&request, backend->ops->available_memory(backend) + backend->scratch_bytes, error))
        return false;
    self->prompts =
        (PromptEncoder){self->prompts.encoder, self->chat, &self->no_chat, request.context, inputs->config.vocabulary};
    return inference_open(&request, &self->inference, error);
}

void tried_model_close(TriedModel *self) {
    inference_close(&self->inference);
    free(self->stop_ids);
    chat_template_free(self->chat);
    encoder_free(self->prompts.encoder);
    tokenizer_free(self->tokenizer);
}
