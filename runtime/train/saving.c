#include "runtime/train/saving.h"

#include <sys/stat.h>

#include "runtime/common/base/pulse.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/manifest.h"
#include "runtime/train/memory.h"

static cJSON *report_of(const char *type, const TrainingProgress *progress, bool recovery) {
    cJSON *message = channel_message(type);
    cJSON_AddNumberToObject(message, "step", (double)progress->step);
    cJSON_AddBoolToObject(message, "recovery", recovery);
    json_set(message, "best_step",
             progress->best_checkpoint_step ? cJSON_CreateNumber((double)progress->best_checkpoint_step)
                                            : cJSON_CreateNull());
    return message;
}

// Completing a save, in whichever thread

static bool write_manifest(const Trainer *trainer, int64_t *bytes, Error *error) {
    const Save *save = &trainer->save;
    const StateFile *weights = &save->writer.files[OF_WEIGHTS], *moments = &save->writer.files[OF_MOMENTS];
    CheckpointManifest manifest = {CHECKPOINT_VERSION, save->progress, trainer->inputs->identity,
                                   checksum_digest(weights->checksum), checksum_digest(moments->checksum)};
    Path path;
    struct stat status;
    cJSON *json = manifest_to_json(&manifest);
    bool written =
        path_format(&path, error, "%s/" MANIFEST_FILE, save->partial.text) && json_write_file(path.text, json, error);
    cJSON_Delete(json);
    if (!written)
        return false;
    if (stat(path.text, &status) != 0)
        return fail_errno(error, ERROR_IO, "cannot look at %s", path.text);
    *bytes = weights->bytes + moments->bytes + status.st_size;
    return true;
}

// The job's folder is synced for the entry of checkpoints/, which may be new. What lies at the final name is an earlier
// save of this very step, damaged or never recorded, and goes only once its replacement is whole.
static bool publish(const Trainer *trainer, Error *error) {
    const Save *save = &trainer->save;
    int64_t bytes = 0;
    if (!write_manifest(trainer, &bytes, error) || !folder_sync(trainer->inputs->folder, error) ||
        !folder_remove(save->folder.text, error) || !file_publish(save->partial.text, save->folder.text, error))
        return false;
    cJSON *report = report_of("checkpoint", &save->progress, save->is_recovery);
    cJSON_AddNumberToObject(report, "bytes", (double)bytes);
    team_report(&trainer->team, report);
    return true;
}

static const char *const CHECKSUM_NAMES[STATE_FILES] = {"weights", "moments"};

static void tell_first_rank(const Trainer *trainer, bool written) {
    cJSON *message = channel_message("written");
    cJSON_AddBoolToObject(message, "whole", written);
    for (int i = 0; i < STATE_FILES; i++)
        cJSON_AddNumberToObject(message, CHECKSUM_NAMES[i], trainer->save.writer.files[i].checksum);
    link_send(trainer->team.link, message);
}

// Adds the other ranks' shares to the checksums. Returns false if one of them has failed, which that rank reports.
static bool hear_other_ranks(Trainer *trainer) {
    StateWriter *writer = &trainer->save.writer;
    bool whole = true;
    for (int heard = 1; whole && heard < trainer->team.group->world; heard++) {
        cJSON *message = link_take_message(trainer->team.link, &writer->is_abandoned);
        whole = json_bool(message, "whole", false);
        for (int i = 0; i < STATE_FILES; i++)
            writer->files[i].checksum ^= (uint32_t)json_integer(message, CHECKSUM_NAMES[i], 0);
        cJSON_Delete(message);
    }
    return whole;
}

static bool complete(Trainer *trainer, Error *error) {
    bool written = state_writer_write(&trainer->save.writer, error);
    if (team_is_first(&trainer->team))
        return written && (!hear_other_ranks(trainer) || publish(trainer, error));
    tell_first_rank(trainer, written);
    return written;
}

static void *complete_in_background(void *context) {
    Trainer *trainer = context;
    Save *save = &trainer->save;
    pulse_enter_background();
    save->succeeded = complete(trainer, &save->error);
    save->is_complete = true;
    return NULL;
}

// The rank's own thread

static bool begin(Trainer *trainer, bool recovery, char *copy, Error *error) {
    Save *save = &trainer->save;
    StateFile *files = save->writer.files;
    const char *partial = save->partial.text;
    save->progress = trainer->progress;
    save->is_recovery = recovery;
    if (!checkpoint_path(trainer->inputs, save->progress.step, &save->folder, error) ||
        !path_format(&save->partial, error, "%s.partial", save->folder.text) ||
        !path_format(&files[OF_WEIGHTS].path, error, "%s/%s", partial, inputs_trained_file(trainer->inputs)) ||
        !path_format(&files[OF_MOMENTS].path, error, "%s/" MOMENTS_FILE, partial) ||
        (team_is_first(&trainer->team) && !(folder_remove(partial, error) && folder_create(partial, error))) ||
        !state_writer_open(&save->writer, &trainer->team, &trainer->optimizer, save->progress.step, copy, error))
        return false;
    trainer->saved_step = save->progress.step;
    team_report(&trainer->team, report_of("saving", &save->progress, recovery));
    save->is_complete = false;
    save->has_thread = copy && pthread_create(&save->thread, NULL, complete_in_background, trainer) == 0;
    if (save->has_thread)
        return true;
    bool completed = complete(trainer, error);
    state_writer_close(&save->writer);
    return completed;
}

bool save_finish(Trainer *trainer, Error *error) {
    Save *save = &trainer->save;
    if (!save->has_thread)
        return true;
    pulse_enter("saving");
    pulse_follow_background(true);
    pthread_join(save->thread, NULL);
    pulse_follow_background(false);
    save->has_thread = false;
    state_writer_close(&save->writer);
    if (!save->succeeded)
        *error = save->error;
    return save->succeeded;
}

bool save_check(Trainer *trainer, Error *error) {
    return !trainer->save.is_complete || save_finish(trainer, error);
}

void save_abandon(Trainer *trainer) {
    trainer->save.writer.is_abandoned = true;
    if (trainer->save.has_thread)
        link_wake(trainer->team.link);
    save_finish(trainer, &(Error){0});
    state_writer_close(&trainer->save.writer);
}

static bool save(Trainer *trainer, bool recovery, bool in_background, Error *error) {
    if (!save_finish(trainer, error))
        return false;
    pulse_enter("saving");
    if (trainer->saved_step != trainer->progress.step)
        return begin(trainer, recovery, in_background ? memory_claim_copy(trainer) : NULL, error);
    team_report(&trainer->team, report_of("checkpoint", &trainer->progress, recovery));
    return true;
}

bool save_now(Trainer *trainer, bool recovery, Error *error) {
    return save(trainer, recovery, false, error);
}

bool save_in_background(Trainer *trainer, bool recovery, Error *error) {
    return save(trainer, recovery, true, error);
}
