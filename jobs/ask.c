// Questions to a job's model. They are not stored: a restart of the server ends them, as it does their connections.
#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "jobs/state/residence.h"
#include "jobs/supervise/lending.h"

enum { ID_DIGITS = 20 };

static Job *load_named(Ledger *ledger, const char *model, WeightsKey *key, Error *error) {
    ResourceId id;
    int64_t step;
    Job *job = model_name_parse(model, &id, &step, error) ? job_load(ledger, id.text, error) : NULL;
    return job && weights_find(job, step, key, error) ? job : NULL;
}

bool jobs_get_of_model(Jobs *jobs, const char *model, Buffer *out, Error *error) {
    Ledger *ledger = &jobs->ledger;
    pthread_mutex_lock(&ledger->lock);
    const Job *job = load_named(ledger, model, &(WeightsKey){0}, error);
    ResourceId id = job ? job->id : (ResourceId){0};
    ledger_unload_idle(ledger);
    pthread_mutex_unlock(&ledger->lock);
    return *id.text && jobs_get(jobs, id.text, out, error);
}

static bool hand_over(Jobs *jobs, const char *model, Question *question, Error *error) {
    Ledger *ledger = &jobs->ledger;
    WeightsKey key;
    pthread_mutex_lock(&ledger->lock);
    Job *job = load_named(ledger, model, &key, error);
    bool taken = job && lending_ask(&jobs->supervisor.devices, job, key, question, error);
    ledger_unload_idle(ledger);
    pthread_mutex_unlock(&ledger->lock);
    ledger_wake_supervisor(ledger);
    return taken;
}

Question *jobs_ask(Jobs *jobs, const CompletionSpec *spec, QuestionListener listener, Error *error) {
    ResourceId id;
    if (!resource_id_create(spec->messages ? "chatcmpl-" : "cmpl-", ID_DIGITS, &id, error))
        return NULL;
    Question *question = question_create(id.text, fields_to_json(COMPLETION_FIELDS, spec, 0), listener, error);
    if (!question || hand_over(jobs, spec->model, question, error))
        return question;
    question_release(question);
    question_close(question);
    return NULL;
}
