#include "runtime/programs/prepare/discovery/card_config.h"

#include <string.h>

enum { MAX_SPLITS = 10000 };

// `words` has a space before and after each.
static bool is_among(const char *word, const char *words) {
    size_t length = strlen(word);
    for (const char *at = words; length && (at = strchr(at, ' ')); at++)
        if (strncasecmp(at + 1, word, length) == 0 && at[1 + length] == ' ')
            return true;
    return false;
}

static const char *name_of(const cJSON *config) {
    return cJSON_IsObject(config) ? json_string(config, "config_name", NULL) : NULL;
}

static bool is_default(const cJSON *config) {
    return strcmp(name_of(config), "default") == 0 || is_among(json_string(config, "default", ""), " true yes on 1 ");
}

static bool name_default(const cJSON *configs, const StringList *names, const char **name, Error *error) {
    for (const cJSON *config = configs->child; config; config = config->next) {
        if (names->count > 1 && !is_default(config))
            continue;
        if (*name && strcmp(*name, name_of(config)) != 0)
            return fail_field(error, ERROR_BAD_DATASET, "name", "both %s and %s are its default config; set `name`",
                              *name, name_of(config));
        *name = name_of(config);
    }
    return *name || fail_field(error, ERROR_BAD_DATASET, "name", "it has no default config; set `name` to one of: %s",
                               string_list_in_words(names).text);
}

bool config_choose(const cJSON *configs, const char *name, const cJSON **config, StringList *names, Error *error) {
    *config = NULL;
    if (configs && !cJSON_IsArray(configs) && !cJSON_IsNull(configs))
        return fail(error, ERROR_BAD_DATASET, "`configs` in its card is not a list");
    if (!configs || !configs->child)
        return !name || strcmp(name, "default") == 0 ||
               fail_field(error, ERROR_BAD_DATASET, "name", "it has no configs, so leave `name` out");
    for (const cJSON *each = configs->child; each; each = each->next) {
        if (!name_of(each))
            return fail(error, ERROR_BAD_DATASET, "a config in its card has no `config_name`");
        string_list_add(names, "%s", name_of(each));
    }
    string_list_sort(names);
    if ((names->failed && !fail_memory(error)) || (!name && !name_default(configs, names, &name, error)))
        return false;
    for (const cJSON *each = configs->child; each; each = each->next)
        if (strcmp(name_of(each), name) == 0)
            *config = each;
    return *config || fail_field(error, ERROR_BAD_DATASET, "name", "it has no config %s; its configs are: %s", name,
                                 string_list_in_words(names).text);
}

static bool add_split(cJSON *splits, const char *name, const cJSON *paths, Error *error) {
    bool is_list = cJSON_IsArray(paths), valid = name && (is_list || cJSON_IsString(paths));
    for (const cJSON *path = valid ? paths->child : NULL; path; path = path->next)
        valid &= cJSON_IsString(path);
    if (!valid)
        return fail(error, ERROR_BAD_DATASET,
                    "`data_files` in its card must be a pattern, a list of patterns, or a list of `split` with `path`");
    if (json_get(splits, name))
        return fail(error, ERROR_BAD_DATASET, "its card lists the split %s twice", name);
    return json_set(splits, name,
                    is_list ? cJSON_Duplicate(paths, true)
                            : cJSON_CreateStringArray((const char *[]){paths->valuestring}, 1)) ||
           fail_memory(error);
}

bool config_splits(const cJSON *config, cJSON *splits, Error *error) {
    const cJSON *files = json_get(config, "data_files");
    if (!cJSON_IsArray(files) || !cJSON_IsObject(files->child))
        return add_split(splits, "train", files, error);
    if (cJSON_GetArraySize(files) > MAX_SPLITS)
        return fail(error, ERROR_BAD_DATASET, "its card lists over %d splits", MAX_SPLITS);
    for (const cJSON *entry = files->child; entry; entry = entry->next) {
        const cJSON *split = cJSON_IsObject(entry) ? entry : NULL;
        if (!add_split(splits, json_string(split, "split", NULL), json_get(split, "path"), error))
            return false;
    }
    return true;
}

// The options of the builders in `datasets`
static const char HARMLESS[] = " config_name data_files data_dir default description version features chunksize "
                               "batch_size block_size use_threads memory_map engine verbose ";
static const char CHANGING_ROWS[] = " << field filters columns usecols names column_names header index_col skiprows "
                                    "skipfooter nrows comment quotechar quoting escapechar doublequote dialect "
                                    "lineterminator skipinitialspace ";
static const struct {
    const char *option, *values;
} NEUTRAL[] = {
    {"header", " infer 0 "},
    {"quotechar", " \" "},
    {"quoting", " 0 "},
    {"doublequote", " true "},
    {"encoding", " utf-8 utf8 "},
    {"keep_linebreaks", " false "},
    {"sample_by", " line "},
    {"skiprows", " 0 "},
    {"skipinitialspace", " false "},
    {"sep", " , "},
    {"delimiter", " , "},
};

static bool is_neutral(const cJSON *option) {
    if (cJSON_IsNull(option)) // `header: null` says that there is none
        return strcmp(option->string, "header") != 0;
    for (size_t i = 0; cJSON_IsString(option) && i < COUNT_OF(NEUTRAL); i++)
        if (strcmp(option->string, NEUTRAL[i].option) == 0)
            return is_among(option->valuestring, NEUTRAL[i].values);
    return is_among(option->string, HARMLESS);
}

static bool ask_for(const char *field, const cJSON *option, Error *error) {
    Buffer value = {0};
    json_print(&value, option);
    error_set_field(error, ERROR_BAD_DATASET, field, "its card sets `%s`; to read it so, set `%s` to %s",
                    option->string, field, buffer_text(&value));
    buffer_free(&value);
    return false;
}

static bool check_option(const cJSON *option, const DatasetSpec *dataset, StringList *ignored, Error *error) {
    const char *name = option->string;
    if (is_among(name, " sep delimiter "))
        return dataset->delimiter || ask_for("delimiter", option, error);
    if (strcmp(name, "encoding") == 0)
        return dataset->encoding || ask_for(name, option, error);
    if (strcmp(name, "sample_by") == 0)
        return dataset->sample_by != SAMPLE_BY_LINE || ask_for(name, option, error);
    if (is_among(name, CHANGING_ROWS))
        return fail(error, ERROR_BAD_DATASET,
                    "its card sets `%s`, which changes the rows and which Lockstep does not follow; convert it with "
                    "`datasets`, or read the files as they are by adding a glob to the path",
                    name);
    string_list_add(ignored, "%s", name);
    return true;
}

bool config_check_options(const cJSON *config, const DatasetSpec *dataset, StringList *ignored, Error *error) {
    for (const cJSON *option = config ? config->child : NULL; option; option = option->next)
        if (!is_neutral(option) && !check_option(option, dataset, ignored, error))
            return false;
    return true;
}
