#include "runtime/programs/prepare/bundle.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/programs/prepare/paths/access.h"

static bool blame(const Bundle *bundle, Error *error) {
    snprintf(error->param, sizeof error->param, "%s", bundle->param);
    return false;
}

// Failing to find out whether the entry exists is an error, never a no.
static bool resolve_in(const char *folder, const char *entry, Path *path, bool *exists, Error *error) {
    Path named;
    if (!path_format(&named, error, "%s/%s", folder, entry))
        return false;
    return (*exists = realpath(named.text, path->text)) || errno == ENOENT || errno == ENOTDIR ||
           fail_errno(error, ERROR_IO, "cannot look for %s", named.text);
}

static bool open_job(Bundle *bundle, const cJSON *reference, Error *error) {
    Path resolved;
    bool exists;
    bundle->job_folder = json_string(reference, "job_folder", "");
    return path_format(&bundle->folder, error, "%s", json_string(reference, "weights_folder", "")) &&
           resolve_in(bundle->folder.text, "", &resolved, &exists, error) &&
           (exists || fail(error, ERROR_BAD_MODEL, "the files of %s are gone", bundle->name));
}

static bool open_hub(Bundle *bundle, const char *probe, Error *error) {
    if (!(bundle->repo = hub_open(bundle->name, probe, hub_patience(bundle->spec), bundle->link, error)))
        return fail_within(error, error->code, "%s is not a folder in %s", bundle->name,
                           json_string(bundle->start, "base_folder", "."));
    return path_format(&bundle->folder, error, "%s", hub_folder(bundle->repo));
}

static bool open_any(Bundle *bundle, const char *probe, Error *error) {
    const cJSON *reference = json_get(json_get(bundle->start, "references"), bundle->name);
    if (json_get(reference, "job_folder"))
        return open_job(bundle, reference, error);
    bool exists = false;
    bool allowed = access_resolve(bundle->start, bundle->name, ERROR_BAD_MODEL, &bundle->folder, &exists, error);
    PathKind kind = PATH_ABSENT;
    // A folder that cannot be seen just now must not give way to the Hub's model of that name.
    if ((!allowed && error->code != ERROR_BAD_MODEL) || (exists && !path_inspect(bundle->folder.text, &kind, error)))
        return false;
    if (kind == PATH_FOLDER)
        return allowed;
    if (allowed && exists)
        return fail(error, ERROR_BAD_MODEL, "%s is a file; %s takes the folder that holds %s", bundle->name,
                    bundle->param, probe);
    if (hub_is_id(bundle->name))
        return open_hub(bundle, probe, error);
    return allowed && fail(error, ERROR_BAD_MODEL, "%s is neither a folder nor a Hub id; relative paths start at %s",
                           bundle->name, json_string(bundle->start, "base_folder", "."));
}

bool bundle_open(Bundle *bundle, Link *link, const Spec *spec, const char *name, const char *param, const char *probe,
                 Error *error) {
    *bundle = (Bundle){.name = name, .param = param, .link = link, .start = link_start(link), .spec = spec};
    return open_any(bundle, probe, error) || blame(bundle, error);
}

void bundle_warn_of_guesses(const Bundle *bundle) {
    if (bundle->repo && hub_guesses(bundle->repo))
        link_send_event(bundle->link, "warning", NULL,
                        "The Hub did not say whether %s has these files, and they are not cached, so the job goes "
                        "without them: %s",
                        bundle->name, hub_guesses(bundle->repo));
}

void bundle_close(Bundle *bundle) {
    bundle_warn_of_guesses(bundle);
    hub_close(bundle->repo);
    bundle->repo = NULL;
}

static bool find(const Bundle *bundle, const char *file, Path *path, bool *exists, Error *error) {
    Path other;
    if (bundle->job_folder)
        return resolve_in(bundle->folder.text, file, path, exists, error) &&
               (*exists || (path_format(&other, error, "%s/model", bundle->job_folder) &&
                            resolve_in(other.text, file, path, exists, error)));
    if (!bundle->repo)
        return path_format(&other, error, "%s/%s", bundle->folder.text, file) &&
               access_resolve(bundle->start, other.text, ERROR_BAD_MODEL, path, exists, error);
    FilePlace place;
    *exists = false;
    return hub_fetch(bundle->repo, file, &place, error) &&
           (place == FILE_ABSENT ||
            (resolve_in(bundle->folder.text, file, path, exists, error) &&
             (*exists || fail(error, ERROR_IO, "%s of %s has vanished from the Hub cache", file, bundle->name))));
}

bool bundle_find(const Bundle *bundle, const char *file, Path *path, Error *error) {
    bool exists = false;
    PathKind kind = PATH_ABSENT;
    if (!find(bundle, file, path, &exists, error) || (exists && !path_inspect(path->text, &kind, error)))
        return blame(bundle, error);
    if (!exists)
        path->text[0] = '\0';
    return !exists || kind == PATH_FILE ||
           fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s of %s is not a regular file", file, bundle->name);
}

bool bundle_read_json(const Bundle *bundle, const char *file, cJSON **json, Error *error) {
    Path path;
    *json = NULL;
    if (!bundle_find(bundle, file, &path, error))
        return false;
    if (!*path.text || (*json = json_read_file(path.text, ERROR_BAD_MODEL, error)))
        return true;
    if (bundle->repo) // a blob's name says nothing
        error_wrap(error, error->code, "%s of %s", file, bundle->name);
    return blame(bundle, error);
}

bool bundle_look(const Bundle *bundle, const char *file, FilePlace *place, Error *error) {
    if (bundle->repo)
        return hub_look(bundle->repo, file, place, error) || blame(bundle, error);
    Path path;
    bool exists = false;
    if (!find(bundle, file, &path, &exists, error))
        return blame(bundle, error);
    *place = exists ? FILE_AT_HAND : FILE_ABSENT;
    return true;
}

bool bundle_has(const Bundle *bundle, const char *file) {
    Error unused;
    FilePlace place;
    return bundle_look(bundle, file, &place, &unused) && place != FILE_ABSENT;
}

bool bundle_lacks(const Bundle *bundle, const char *file, const char *advice, Error *error) {
    const Error *offline = bundle->repo ? hub_offline_reason(bundle->repo) : NULL;
    if (offline)
        return fail_field(error, offline->code, bundle->param, "the Hub cache lacks %s of %s: %s", file, bundle->name,
                          offline->message);
    return fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s has no %s%s%s", bundle->name, file,
                      *advice ? "; " : "", advice);
}

bool bundle_is_checkpoint(const Bundle *bundle) {
    return bundle->job_folder && strchr(bundle->name, '@');
}

cJSON *bundle_read_prepared(const Bundle *bundle, Error *error) {
    Path path;
    return path_format(&path, error, "%s/prepared.json", bundle->job_folder)
               ? json_read_file(path.text, ERROR_BAD_MODEL, error)
               : NULL;
}
