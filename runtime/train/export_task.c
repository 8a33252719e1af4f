#include "runtime/train/export_task.h"

#include "runtime/train/evaluate.h"
#include "runtime/train/export.h"
#include "runtime/train/trained.h"

// Only the last step's evaluation wrote any.
static bool find_predictions(const Inputs *inputs, const Spec *spec, const TrainedWeights *trained, bool *found,
                             Error *error) {
    const TrainingProgress *progress = &trained->progress;
    bool is_last = trained->place != TRAINED_IN_CHECKPOINT ||
                   progress->step == json_integer(json_get(inputs->prepared, "plan"), "total_steps", 0) ||
                   progress_stops_early(progress, &spec->args);
    Path path;
    return !is_last || (inputs_path(inputs, PREDICTIONS_FILE, &path, error) && file_exists(path.text, found, error));
}

// The base is opened only at need, so that most steps can be exported when it is long gone.
bool export_task_run(Link *link, const Spec *spec, Inputs *inputs, int64_t *step, Error *error) {
    const cJSON *start = link_start(link), *request = json_get(start, "export");
    const cJSON *checkpoint = cJSON_GetArrayItem(json_get(start, "checkpoints"), 0);
    Export export = {.inputs = inputs, .link = link, .spec = spec, .merges = json_bool(request, "merge", false)};
    *step = json_integer(request, "step", 0);
    int64_t unsaved = json_integer(start, "unsaved_result", 0);
    bool wants_adapter = inputs->source.lora && !export.merges;
    TrainedWeights trained;
    if (!fields_read(EXPORT_FIELDS, request, &export.form, error) ||
        !trained_find(inputs, *step, json_string(checkpoint, "path", NULL), &trained, error))
        return false;
    if (trained.place == TRAINED_IN_ARTIFACTS && *step != unsaved)
        return fail_field(error, ERROR_NOT_FOUND, "step",
                          "the job kept neither a checkpoint nor the weights of step %lld", (long long)*step);
    if (wants_adapter && !inputs->source.lora)
        return fail_field(error, ERROR_NOT_FOUND, "merge",
                          "the job kept no checkpoint of step %lld, and no adapter beside its merged weights",
                          (long long)*step);
    export.trained_path = trained.place == TRAINED_NOWHERE ? NULL : trained.path.text;
    bool must_keep = unsaved > 0 && (unsaved != *step || export_alters_weights(&export));
    return find_predictions(inputs, spec, &trained, &export.with_predictions, error) &&
           (!export_reads_sources(&export) || inputs_open_weights(inputs, VERIFY_ALL, error)) &&
           (!must_keep || trained_keep_result(inputs, unsaved, error)) && export_artifacts(&export, error);
}
