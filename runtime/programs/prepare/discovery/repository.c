#include "runtime/programs/prepare/discovery/repository.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/programs/prepare/discovery/card_config.h"
#include "runtime/programs/prepare/discovery/data_kinds.h"
#include "runtime/programs/prepare/discovery/splits.h"

typedef struct {
    const Repository *repository;
    const char *split_name; // that the spec asks for, or NULL
    bool for_evaluation;
    FileChoice *choice;

    const cJSON *config; // NULL without one
    StringList config_names;
    const char *folder; // of the config
    cJSON *splits;
    bool is_plain;        // neither a card nor the names show any splits
    StringList all, data; // the files of `folder`, and those that may be data
    StringList matches;   // of the chosen split, of any kind
} Choosing;

static bool refuse_script(const Repository *repository, Error *error) {
    const char *slash = strrchr(repository->title, '/');
    Path script;
    if (!path_format(&script, error, "%s.py", slash ? slash + 1 : repository->title))
        return false;
    if (!string_list_has(&repository->files, script.text))
        return true;
    if (repository->is_local)
        return fail(error, ERROR_BAD_DATASET,
                    "it has a loading script, %s, which is never run; name its data files with a glob", script.text);
    return fail(error, ERROR_BAD_DATASET,
                "it has a loading script, %s, which is never run. If the Hub has converted it, use the path "
                "hf://datasets/%s@refs/convert/parquet/CONFIG/SPLIT/*.parquet",
                script.text, repository->title);
}

// In a folder with no extension that is known, every file is a document.
static bool find_data(Choosing *choosing, Error *error) {
    const Repository *repository = choosing->repository;
    const StringList *all = &choosing->all;
    if (!files_matching("**", &repository->files, choosing->folder, &choosing->all, error))
        return false;
    for (size_t i = 0; i < all->count; i++)
        if (is_data_file(all->items[i], repository->is_local))
            string_list_add(&choosing->data, "%s", all->items[i]);
    if (!choosing->data.count && repository->is_local &&
        !files_matching("**", all, choosing->folder, &choosing->data, error))
        return false;
    if (choosing->data.failed)
        return fail_memory(error);
    return choosing->data.count || fail(error, ERROR_BAD_DATASET, "it has no data files%s%s",
                                        all->count ? ", only " : "", string_list_in_words(all).text);
}

// `found` is sorted.
static bool find_in_splits(const Choosing *choosing, StringList *found, Error *error) {
    for (const cJSON *split = choosing->splits->child; split; split = split->next)
        if (!split_files(split, &choosing->data, choosing->folder, found, error))
            return false;
    string_list_sort(found);
    return true;
}

// A few documents whose titles hold a keyword do not make a folder a set of splits. But where evaluation could have
// a split of its own, it never takes the whole.
static bool are_mere_titles(const Choosing *choosing, size_t named) {
    bool has_held_out = json_get(choosing->splits, "validation") || json_get(choosing->splits, "test");
    return choosing->repository->is_local && !choosing->config && !choosing->split_name &&
           2 * named <= choosing->data.count && !(choosing->for_evaluation && has_held_out);
}

static bool guess_splits(Choosing *choosing, Error *error) {
    StringList named = {0};
    bool guessed = find_data(choosing, error) &&
                   splits_guess(&choosing->data, choosing->folder, choosing->splits, error) &&
                   find_in_splits(choosing, &named, error);
    choosing->is_plain = !named.count || are_mere_titles(choosing, named.count);
    const StringList *others = choosing->repository->is_local ? &choosing->all : &choosing->data;
    for (size_t i = 0; guessed && !choosing->is_plain && i < others->count; i++)
        if (!string_list_has(&named, others->items[i]))
            string_list_add(&choosing->choice->passed_over, "%s", others->items[i]);
    string_list_free(&named);
    if (!guessed || !choosing->is_plain)
        return guessed;
    cJSON_Delete(choosing->splits);
    choosing->splits = cJSON_Parse("{\"train\": [\"**\"]}");
    return choosing->splits || fail_memory(error);
}

static void note_held_out_names(const Choosing *choosing) {
    FileChoice *choice = choosing->choice;
    for (size_t i = 0; i < choice->files.count; i++)
        if (path_suggests_held_out(choice->files.items[i]))
            string_list_add(&choice->held_out, "%s", choice->files.items[i]);
}

// A card may repeat a file on purpose. Two keywords in one name do so by accident.
static bool drop_repeats(StringList *names, Error *error) {
    StringList sorted = {0};
    for (size_t i = 0; i < names->count; i++)
        string_list_add(&sorted, "%s", names->items[i]);
    string_list_sort(&sorted);
    bool *seen = sorted.failed ? NULL : calloc(sorted.count + 1, sizeof *seen);
    size_t kept = 0;
    for (size_t i = 0; seen && i < names->count; i++) {
        bool *was_seen = &seen[string_list_seek(&sorted, names->items[i])];
        if (*was_seen)
            free(names->items[i]);
        else
            names->items[kept++] = names->items[i];
        *was_seen = true;
    }
    bool dropped = seen || fail_memory(error);
    names->count = dropped ? kept : names->count;
    free(seen);
    string_list_free(&sorted);
    return dropped;
}

static void summarize(const Choosing *choosing, const cJSON *split) {
    Buffer *summary = &choosing->choice->summary;
    if (choosing->is_plain && !choosing->config && choosing->repository->is_local)
        return;
    buffer_printf(summary, "the split %.100s", split->string);
    if (choosing->splits->child->next)
        buffer_printf(summary, " (of %s)", splits_in_words(choosing->splits).text);
    if (choosing->config_names.count > 1)
        buffer_printf(summary, " in the config %.100s (of %s)", json_string(choosing->config, "config_name", ""),
                      string_list_in_words(&choosing->config_names).text);
}

static bool choose(Choosing *choosing, const DatasetSpec *dataset, Error *error) {
    const Repository *repository = choosing->repository;
    FileChoice *choice = choosing->choice;
    if (!refuse_script(repository, error) ||
        !config_choose(repository->configs, dataset->name, &choosing->config, &choosing->config_names, error) ||
        !config_check_options(choosing->config, dataset, &choice->ignored_options, error))
        return false;
    choosing->folder = json_string(choosing->config, "data_dir", "");
    bool card_lists_files = json_get(choosing->config, "data_files");
    if (!(card_lists_files ? config_splits(choosing->config, choosing->splits, error) : guess_splits(choosing, error)))
        return false;
    bool is_whole_folder = choosing->is_plain && repository->is_local;
    const cJSON *split =
        splits_choose(choosing->splits, choosing->split_name, choosing->for_evaluation && !is_whole_folder, error);
    if (!split || !split_files(split, &repository->files, choosing->folder, &choosing->matches, error) ||
        (!card_lists_files && !drop_repeats(&choosing->matches, error)))
        return false;
    keep_commonest_kind(&choosing->matches, repository->is_local, &choice->files, &choice->passed_over);
    summarize(choosing, split);
    if (!card_lists_files && !choosing->for_evaluation && !split_is_held_out(split->string))
        note_held_out_names(choosing);
    if (choice->files.failed || choice->passed_over.failed || choice->held_out.failed ||
        choice->ignored_options.failed || choice->summary.failed)
        return fail_memory(error);
    return (choice->files.count && (repository->is_local || is_data_file(choice->files.items[0], false))) ||
           fail(error, ERROR_BAD_DATASET, "its split %s has no data files%s%s", split->string,
                choice->files.count ? ", only " : "", string_list_in_words(&choice->files).text);
}

static bool blame_field(const char *param, const char *field, Error *error) {
    char whole[sizeof error->param];
    snprintf(whole, sizeof whole, "%.80s%s%.40s", param, *field ? "." : "", field);
    memcpy(error->param, whole, sizeof whole);
    return false;
}

bool repository_choose(const Repository *repository, const DatasetSpec *dataset, const char *param, FileChoice *choice,
                       Error *error) {
    Choosing choosing = {.repository = repository,
                         .split_name = dataset_split_name(dataset),
                         .for_evaluation = strncmp(param, "eval_", strlen("eval_")) == 0,
                         .choice = choice,
                         .splits = cJSON_CreateObject()};
    bool chosen = choosing.splits ? choose(&choosing, dataset, error) : fail_memory(error);
    cJSON_Delete(choosing.splits);
    string_list_free(&choosing.config_names);
    string_list_free(&choosing.all);
    string_list_free(&choosing.data);
    string_list_free(&choosing.matches);
    if (chosen)
        return true;
    error_wrap(error, error->code, "%s", repository->title);
    return blame_field(param, error->param, error);
}

bool check_nothing_to_choose(const DatasetSpec *dataset, const char *param, const char *what, Error *error) {
    const char *field = dataset->name ? "name" : dataset_split_name(dataset) ? "split" : NULL;
    if (!field)
        return true;
    error_set(error, ERROR_BAD_DATASET, "`%s` is for a Hub dataset or a folder, and %s is %s", field, dataset->path,
              what);
    return blame_field(param, field, error);
}

void repository_free(Repository *repository) {
    string_list_free(&repository->files);
    cJSON_Delete(repository->configs);
    repository->configs = NULL;
}

static void warn_of(Link *link, const char *param, const char *title, const char *what, StringList *names) {
    string_list_sort(names);
    if (names->count)
        link_send_event(link, "warning", NULL, "%s: %s %s: %s", param, title, what, string_list_in_words(names).text);
}

void file_choice_tell(FileChoice *choice, Link *link, const char *param, const char *title) {
    if (choice->summary.length)
        link_send_event(link, "notice", NULL, "%s is %s of %s, in %zu file%s: %s", param, buffer_text(&choice->summary),
                        title, choice->files.count, choice->files.count == 1 ? "" : "s",
                        string_list_in_words(&choice->files).text);
    warn_of(link, param, title, "also has these, which are not read; a glob can name them", &choice->passed_over);
    warn_of(link, param, title, "is trained on with these, whose names suggest a test or validation split",
            &choice->held_out);
    warn_of(link, param, title, "has options in its card that Lockstep does not follow", &choice->ignored_options);
}

void file_choice_free(FileChoice *choice) {
    string_list_free(&choice->files);
    string_list_free(&choice->passed_over);
    string_list_free(&choice->held_out);
    string_list_free(&choice->ignored_options);
    buffer_free(&choice->summary);
}
