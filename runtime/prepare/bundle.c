#include "runtime/prepare/bundle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/prepare/access.h"

static bool blame(const Bundle *bundle, Error *error) {
    snprintf(error->param, sizeof error->param, "%s", bundle->param);
    return false;
}

static bool open_job(Bundle *bundle, const cJSON *reference, Error *error) {
    bundle->job_folder = json_string(reference, "job_folder", "");
    return path_format(&bundle->folder, error, "%s", json_string(reference, "weights_folder", "")) &&
           (path_is_folder(bundle->folder.text) ||
            fail(error, ERROR_BAD_MODEL, "the files of %s are gone", bundle->name));
}

static bool open_hub(Bundle *bundle, Link *link, const char *probe, Error *error) {
    // The Hub's silences must end in a retry before the supervisor takes them for a stall.
    double patience = json_number(json_get(bundle->start, "spec"), "stall_timeout_seconds", 30) / 2;
    if (!(bundle->repo = hub_open(bundle->name, probe, patience, error)))
        return fail_within(error, error->code, "%s is not a folder in %s", bundle->name,
                           json_string(bundle->start, "base_folder", "."));
    if (hub_offline_reason(bundle->repo))
        link_send_event(link, "notice", NULL, "Using the cached commit %s of %s: %s", hub_commit(bundle->repo),
                        hub_name(bundle->repo), hub_offline_reason(bundle->repo));
    return path_format(&bundle->folder, error, "%s", hub_folder(bundle->repo));
}

static bool open_any(Bundle *bundle, Link *link, const char *probe, Error *error) {
    const cJSON *reference = json_get(json_get(bundle->start, "references"), bundle->name);
    if (json_get(reference, "job_folder"))
        return open_job(bundle, reference, error);
    bool exists = false;
    bool allowed = access_resolve(bundle->start, bundle->name, ERROR_BAD_MODEL, &bundle->folder, &exists, error);
    if (exists && path_is_folder(bundle->folder.text))
        return allowed;
    if (allowed && exists)
        return fail(error, ERROR_BAD_MODEL, "%s is a file; %s takes the folder that holds %s", bundle->name,
                    bundle->param, probe);
    if (hub_is_id(bundle->name))
        return open_hub(bundle, link, probe, error);
    return allowed && fail(error, ERROR_BAD_MODEL, "%s is neither a folder nor a Hub id; relative paths start at %s",
                           bundle->name, json_string(bundle->start, "base_folder", "."));
}

bool bundle_open(Bundle *bundle, Link *link, const char *name, const char *param, const char *probe, Error *error) {
    *bundle = (Bundle){.name = name, .param = param, .start = link_start(link)};
    return open_any(bundle, link, probe, error) || blame(bundle, error);
}

void bundle_close(Bundle *bundle) {
    hub_close(bundle->repo);
    bundle->repo = NULL;
}

static bool find(const Bundle *bundle, const char *file, Path *path, bool *exists, Error *error) {
    Path named;
    if (!path_format(&named, error, "%s/%s", bundle->folder.text, file))
        return false;
    if (!bundle->repo && !bundle->job_folder)
        return access_resolve(bundle->start, named.text, ERROR_BAD_MODEL, path, exists, error);
    if (bundle->repo && !hub_fetch(bundle->repo, file, exists, error))
        return false;
    if (bundle->job_folder && !path_is_file(named.text) &&
        !path_format(&named, error, "%s/model/%s", bundle->job_folder, file))
        return false;
    *exists = realpath(named.text, path->text);
    return true;
}

bool bundle_find(const Bundle *bundle, const char *file, Path *path, Error *error) {
    bool exists = false;
    if (!find(bundle, file, path, &exists, error))
        return blame(bundle, error);
    if (!exists)
        path->text[0] = '\0';
    return !exists || path_is_file(path->text) ||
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
        error_wrap(error, ERROR_BAD_MODEL, "%s of %s", file, bundle->name);
    return blame(bundle, error);
}

bool bundle_has(const Bundle *bundle, const char *file) {
    Error unused;
    Path path;
    bool exists = false;
    return (bundle->repo ? hub_exists(bundle->repo, file, &exists, &unused)
                         : find(bundle, file, &path, &exists, &unused)) &&
           exists;
}

bool bundle_lacks(const Bundle *bundle, const char *file, const char *advice, Error *error) {
    if (bundle->repo && hub_offline_reason(bundle->repo))
        return fail_field(error, ERROR_BAD_MODEL, bundle->param, "the Hub cache lacks %s of %s: %s", file, bundle->name,
                          hub_offline_reason(bundle->repo));
    return fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s has no %s%s%s", bundle->name, file,
                      *advice ? "; " : "", advice);
}
