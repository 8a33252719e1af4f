#include <stdio.h>

#include "runtime/common/base/pulse.h"
#include "runtime/objectives/objectives.h"
#include "runtime/programs/prepare/preparation.h"
#include "runtime/train/manifest.h"

// Only a database that is older than the job's folder asks to prepare a job that has trained.
static bool check_untrained(Preparation *job, Error *error) {
    static const char *const WORK[] = {"artifacts", "checkpoints"};
    for (size_t i = 0; i < COUNT_OF(WORK); i++) {
        Path path;
        PathKind kind;
        if (!path_format(&path, error, "%s/%s", job->job_folder, WORK[i]) || !path_inspect(path.text, &kind, error))
            return false;
        if (kind != PATH_ABSENT)
            return fail(error, ERROR_CONFLICT,
                        "%s holds work that the database does not know of: put the newer database back, or move that "
                        "folder away and resume",
                        path.text);
    }
    return true;
}

// An earlier attempt may have stopped anywhere.
static bool clear_folder(Preparation *job, Error *error) {
    static const char *const OUTPUTS[] = {"prepared.json", "model", INHERITED_FOLDER, "train.tokens", "eval.tokens"};
    for (size_t i = 0; i < COUNT_OF(OUTPUTS); i++) {
        Path path;
        if (!path_format(&path, error, "%s/%s", job->job_folder, OUTPUTS[i]) || !folder_remove(path.text, error))
            return false;
    }
    return path_format(&job->model_folder, error, "%s/model", job->job_folder) &&
           folder_create(job->model_folder.text, error);
}

static bool make_plan(Preparation *job, Error *error) {
    int64_t examples = job->train.tokens ? token_file_totals(job->train.tokens).examples : 0;
    return plan_make(&job->spec.args, examples, &job->plan, error);
}

static bool download_adapter(Preparation *job, Error *error) {
    return weight_files_download(&job->adapter_weights, error);
}

// The stages that read the tensors had none until now.
static bool download_model(Preparation *job, Error *error) {
    return !job->weights.remote || job->spec.dry_run ||
           (weight_files_download(&job->weights, error) && prepare_weights(job, error) &&
            prepare_quantization(job, error) && prepare_seeded_modules(job, error) && prepare_inspection(job, error));
}

// Of an earlier job's files, only those of a checkpoint (job-ID@step) come with a checksum.
static bool check_checkpoint(const Bundle *bundle, const WeightFiles *weights, Error *error) {
    if (!bundle_is_checkpoint(bundle))
        return true;
    CheckpointManifest manifest;
    if (manifest_read_any(bundle->folder.text, &manifest, error) &&
        manifest_verify(&manifest, manifest.weights_hash, weights->files[0].path, error))
        return true;
    snprintf(error->param, sizeof error->param, "%s", bundle->param);
    return fail_within(error, error->code, "cannot start from %s", bundle->name);
}

static bool await_digests(Preparation *job, Error *error) {
    return weight_files_await_digests(&job->weights, error) &&
           weight_files_await_digests(&job->adapter_weights, error) &&
           check_checkpoint(&job->model, &job->weights, error) &&
           check_checkpoint(&job->adapter, &job->adapter_weights, error);
}

static bool warn_of_guesses(Preparation *job, Error *error) {
    (void)error;
    bundle_warn_of_guesses(&job->model);
    bundle_warn_of_guesses(&job->adapter);
    return true;
}

// Weights at hand are checked before tokenizing. An adapter's are downloaded early, since they settle its modules and
// the vocabulary.
static const struct {
    const char *phase;
    bool (*run)(Preparation *job, Error *error);
} STAGES[] = {
    {"loading", check_untrained},
    {"loading", clear_folder},
    {"loading", prepare_locate_datasets},
    {"loading", prepare_config},
    {"loading", prepare_task_fit},
    {"loading", prepare_adapter},
    {"loading", prepare_weights},
    {"loading", prepare_quantization},
    {"loading", prepare_tokenizer},
    {"loading", download_adapter},
    {"loading", prepare_adapter_fit},
    {"loading", prepare_new_token_modules},
    {"loading", prepare_seeded_modules},
    {"loading", prepare_inspection},
    {"loading", prepare_gguf_fit},
    {"tokenizing", prepare_samples},
    {"tokenizing", prepare_datasets},
    {"planning", make_plan},
    {"planning", prepare_stop_ids},
    {"planning", prepare_answers},
    // The model's weights are downloaded only now that nothing else can refuse the job.
    {"loading", download_model},
    {"planning", prepare_untrained_warning},
    {"planning", prepare_model_folder},
    {"hashing", await_digests},
    {"planning", prepare_base_warning},
    {"planning", warn_of_guesses},
    {"planning", prepare_record},
    {"planning", prepare_dry_run},
};

bool prepare(Preparation *job, Error *error) {
    job->start = link_start(job->link);
    job->job_folder = json_string(job->start, "job_folder", NULL);
    const cJSON *spec = json_get(job->start, "spec");
    if (!spec || !job->job_folder)
        return fail(error, ERROR_INTERNAL, "`start` lacks the spec or the job's folder");
    if (!spec_load(spec, &job->spec, error))
        return false;
    job->objective = objective_for(job->spec.task);
    for (size_t i = 0; i < COUNT_OF(STAGES); i++) {
        pulse_enter(STAGES[i].phase);
        if (!STAGES[i].run(job, error))
            return false;
        pulse_advance();
    }
    return true;
}
