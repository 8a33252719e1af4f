#include "runtime/answer/replying.h"

#include <string.h>

#include "runtime/answer/inquiry.h"
#include "runtime/common/base/pulse.h"
#include "runtime/train/trained.h"

// Oldest first, which is the order that they get slots in.
typedef TAILQ_HEAD(, Inquiry) Inquiries;

static void dismiss(Inquiries *inquiries, Inquiry *inquiry) {
    TAILQ_REMOVE(inquiries, inquiry, order);
    inquiry_free(inquiry);
}

// It may have been answered meanwhile.
static void withdraw(Inquiries *inquiries, const char *id) {
    Inquiry *inquiry = TAILQ_FIRST(inquiries);
    while (inquiry && strcmp(json_string(inquiry->message, "id", ""), id) != 0)
        inquiry = TAILQ_NEXT(inquiry, order);
    if (inquiry)
        dismiss(inquiries, inquiry);
}

// Waits for one only if there is nothing else to do.
static void take_messages(const TriedModel *model, Link *link, Inquiries *inquiries) {
    while (true) {
        atomic_bool is_busy = !TAILQ_EMPTY(inquiries);
        cJSON *message = link_take_message(link, &is_busy);
        if (!message)
            return;
        pulse_advance();
        if (strcmp(json_string(message, "type", ""), "question") != 0) {
            withdraw(inquiries, json_string(message, "id", ""));
            cJSON_Delete(message);
            continue;
        }
        Inquiry *inquiry = inquiry_accept(model, link, message);
        if (inquiry)
            TAILQ_INSERT_TAIL(inquiries, inquiry, order);
    }
}

static bool answer_questions(const TriedModel *model, Link *link, Error *error) {
    pulse_enter("generating");
    link_send(link, channel_message("ready"));
    Generator *generator = model->inference.generator;
    Inquiries inquiries = TAILQ_HEAD_INITIALIZER(inquiries);
    do {
        take_messages(model, link, &inquiries);
        for (Inquiry *inquiry = TAILQ_FIRST(&inquiries), *next; inquiry; inquiry = next) {
            next = TAILQ_NEXT(inquiry, order);
            if (!inquiry_tend(inquiry))
                dismiss(&inquiries, inquiry);
        }
    } while (!generator_has_work(generator) || generator_advance(generator, error));
    while (!TAILQ_EMPTY(&inquiries))
        dismiss(&inquiries, TAILQ_FIRST(&inquiries));
    return false;
}

bool replying_run(Link *link, const Spec *spec, Inputs *inputs, Backend *backend, Error *error) {
    pulse_enter("loading");
    const cJSON *start = link_start(link);
    TrainedWeights trained;
    TriedModel model = {0};
    bool answered =
        trained_find(inputs, json_integer(start, "step", 0), json_string(start, "checkpoint", NULL), &trained, error) &&
        tried_model_open(&model, spec, inputs, trained.place == TRAINED_NOWHERE ? NULL : trained.path.text, backend,
                         error) &&
        trained_confirm(inputs, &trained, error) && answer_questions(&model, link, error);
    tried_model_close(&model);
    return answered;
}
