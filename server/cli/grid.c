#include "server/cli/grid.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/spec.h"
#include "server/cli/yaml_spec.h"
#include "server/text.h"

// Whether the paths are the same, or `inner` lies within `outer`.
static bool holds(const char *outer, const char *inner) {
    const char *rest = text_after(inner, outer);
    return rest && (!*rest || *rest == '.');
}

static bool check_path(const Grid *grid, const GridAxis *axis, Error *error) {
    const char *path = axis->path;
    if (!*path || *path == '.' || path[strlen(path) - 1] == '.' || strstr(path, ".."))
        return fail(error, ERROR_INVALID_REQUEST, "a field is named as args.learning_rate is");
    if (holds("name", path) || holds("metadata.sweep", path))
        return fail(error, ERROR_INVALID_REQUEST, "the sweep sets that field itself");
    for (const GridAxis *other = grid->axes; other < axis; other++)
        if (holds(other->path, path) || holds(path, other->path))
            return fail(error, ERROR_INVALID_REQUEST, "another --sweep sets %s", other->path);
    return true;
}

static void describe_value(Buffer *out, const cJSON *value) {
    if (value->valuestring || cJSON_IsNull(value)) {
        buffer_append_text(out, value->valuestring ? value->valuestring : "null");
        return;
    }
    bool is_list = cJSON_IsArray(value);
    buffer_append_text(out, is_list ? "[" : "{");
    for (const cJSON *item = value->child; item; item = item->next) {
        buffer_printf(out, "%s%s%s", item == value->child ? "" : ",", is_list ? "" : item->string, is_list ? "" : ":");
        describe_value(out, item);
    }
    buffer_append_text(out, is_list ? "]" : "}");
}

static bool label_values(GridAxis *axis, Error *error) {
    axis->labels = cJSON_CreateArray();
    for (const cJSON *value = axis->values->child; value; value = value->next) {
        Buffer label = {0};
        describe_value(&label, value);
        bool added = !label.failed && cJSON_AddItemToArray(axis->labels, cJSON_CreateString(buffer_text(&label)));
        buffer_free(&label);
        if (!added)
            return fail_memory(error);
        for (const cJSON *earlier = axis->values->child; earlier != value; earlier = earlier->next)
            if (cJSON_Compare(earlier, value, true))
                return fail(error, ERROR_INVALID_REQUEST, "%s repeats an earlier value",
                            axis->labels->child->prev->valuestring);
    }
    return true;
}

static bool add_axis(Grid *grid, const char *word, Error *error) {
    const char *equals = strchr(word, '=');
    if (!equals)
        return fail(error, ERROR_INVALID_REQUEST, "it takes FIELD=VALUE,VALUE");
    if (grid->axis_count == GRID_MAX_AXES)
        return fail(error, ERROR_TOO_LARGE, "at most %d fields can be swept", GRID_MAX_AXES);
    GridAxis *axis = &grid->axes[grid->axis_count++];
    if (!(axis->path = strndup(word, (size_t)(equals - word))))
        return fail_memory(error);
    if (!check_path(grid, axis, error) || !(axis->values = yaml_spec_parse_values(axis->path, equals + 1, error)))
        return false;
    long long jobs = (long long)grid->job_count * cJSON_GetArraySize(axis->values);
    if (jobs == 0)
        return fail(error, ERROR_INVALID_REQUEST, "it has no values");
    if (jobs > GRID_MAX_JOBS)
        return fail(error, ERROR_TOO_LARGE, "that makes %lld jobs, and the limit is %d", jobs, GRID_MAX_JOBS);
    grid->job_count = (int)jobs;
    return label_values(axis, error);
}

static const char *last_part(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static void choose_title(const Grid *grid, GridAxis *axis) {
    axis->is_shown = axis->values->child->next || grid->job_count == 1;
    axis->title = last_part(axis->path);
    for (const GridAxis *other = grid->axes; other < grid->axes + grid->axis_count; other++)
        if (other != axis && text_equals(last_part(other->path), last_part(axis->path)))
            axis->title = axis->path;
}

bool grid_parse(const Words *given, Grid *grid, Error *error) {
    grid->job_count = 1;
    for (size_t i = 0; i < given->count; i++)
        if (!add_axis(grid, given->items[i], error))
            return fail_within(error, error->code, "--sweep %.100s", given->items[i]);
    for (int axis = 0; axis < grid->axis_count; axis++)
        choose_title(grid, &grid->axes[axis]);
    return true;
}

void grid_free(Grid *grid) {
    for (GridAxis *axis = grid->axes; axis < grid->axes + grid->axis_count; axis++) {
        free(axis->path);
        cJSON_Delete(axis->values);
        cJSON_Delete(axis->labels);
    }
}

static int choice_of(const Grid *grid, int job, int axis) {
    for (int later = axis + 1; later < grid->axis_count; later++)
        job /= cJSON_GetArraySize(grid->axes[later].values);
    return job % cJSON_GetArraySize(grid->axes[axis].values);
}

const char *grid_label(const Grid *grid, int job, int axis) {
    return cJSON_GetArrayItem(grid->axes[axis].labels, choice_of(grid, job, axis))->valuestring;
}

void grid_describe(Buffer *out, const Grid *grid, int job) {
    for (int axis = 0, shown = 0; axis < grid->axis_count; axis++)
        if (grid->axes[axis].is_shown)
            buffer_printf(out, "%s%s=%s", shown++ ? " " : "", grid->axes[axis].title, grid_label(grid, job, axis));
}

// Gives the object under `key`. One that is missing is made, and a short form such as a dataset's path is written out.
static cJSON *enter(cJSON *object, const char *key, const Field *field, Error *error) {
    cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    if (cJSON_IsObject(member))
        return member;
    bool is_short = cJSON_IsString(member) && field && field->shorthand;
    if (json_get(object, key) && !is_short) {
        error_set(error, ERROR_INVALID_SPEC, "the spec's %s is not an object, so sweep the whole of it", key);
        return NULL;
    }
    cJSON *section = cJSON_CreateObject();
    bool filled = !is_short || cJSON_AddStringToObject(section, field->shorthand, member->valuestring);
    return (json_set(object, key, section) && filled) || fail_memory(error) ? section : NULL;
}

// Takes `value`, which may be NULL for lack of memory.
static bool set_field(cJSON *spec, const char *path, cJSON *value, Error *error) {
    char *parts = strdup(path), *rest = parts;
    const char *key = strsep(&rest, ".");
    cJSON *object = parts || fail_memory(error) ? spec : NULL;
    for (const Field *table = SPEC_FIELDS; object && rest; key = strsep(&rest, ".")) {
        const Field *field = table ? fields_find(table, key) : NULL;
        object = enter(object, key, field, error);
        table = field ? field->section : NULL;
    }
    if (!object)
        cJSON_Delete(value);
    bool set = object && (json_set(object, key, value) || fail_memory(error));
    free(parts);
    return set;
}

// A name that must be cut gets the job's number, since what was cut may be all that differs.
static cJSON *make_name(const Grid *grid, int job, const char *start) {
    enum { ROOM = SPEC_MAX_NAME_BYTES - sizeof "... #256" };
    Buffer whole = {0};
    buffer_printf(&whole, "%s%s", start, *start ? " " : "");
    grid_describe(&whole, grid, job);
    char cut[SPEC_MAX_NAME_BYTES + 16];
    bool fits = whole.length <= SPEC_MAX_NAME_BYTES;
    if (!fits)
        snprintf(cut, sizeof cut, "%.*s... #%d", (int)utf8_valid_prefix(whole.data, ROOM), whole.data, job + 1);
    cJSON *name = whole.failed ? NULL : cJSON_CreateString(fits ? whole.data : cut);
    buffer_free(&whole);
    return name;
}

static bool fill_spec(const Grid *grid, int job, cJSON *spec, const char *group, Error *error) {
    for (int axis = 0; axis < grid->axis_count; axis++) {
        const cJSON *value = cJSON_GetArrayItem(grid->axes[axis].values, choice_of(grid, job, axis));
        if (!set_field(spec, grid->axes[axis].path, cJSON_Duplicate(value, true), error))
            return false;
    }
    Spec parsed;
    if (!set_field(spec, "name", make_name(grid, job, json_string(spec, "name", "")), error) ||
        !set_field(spec, "metadata.sweep", cJSON_CreateString(group), error) || !spec_parse(spec, &parsed, NULL, error))
        return false;
    spec_free(&parsed);
    return true;
}

cJSON *grid_spec(const Grid *grid, int job, const cJSON *base, const char *group, Error *error) {
    cJSON *spec = cJSON_Duplicate(base, true);
    if (spec ? fill_spec(grid, job, spec, group, error) : fail_memory(error))
        return spec;
    cJSON_Delete(spec);
    return NULL;
}
