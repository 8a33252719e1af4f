#include "runtime/programs/prepare/discovery/splits.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/programs/prepare/paths/name_pattern.h"

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD_ENDING "-" FIVE_DIGITS "-of-" FIVE_DIGITS "*.*"
#define BOUND "[-._ 0-9]"

enum { MAX_GUESSED_SPLITS = 10000, MAX_COMPARISONS = 100000000 };

static const struct {
    const char *split, *keywords[5];
} KEYWORDS[] = {
    {"train", {"train", "training"}},
    {"validation", {"validation", "valid", "dev", "val"}},
    {"test", {"test", "testing", "eval", "evaluation"}},
};

// What stands before and after a keyword
typedef struct {
    const char *before, *after;
} KeywordPlace;

static const KeywordPlace IN_FOLDERS[] = {
    {"**/", "/**"}, {"**/", BOUND "*/**"}, {"**/*" BOUND, "/**"}, {"**/*" BOUND, BOUND "*/**"}, {0},
};
static const KeywordPlace IN_FILES[] = {{"**/", BOUND "*"}, {"**/*" BOUND, BOUND "*"}, {0}};

static bool add_matches(const char *text, const StringList *files, const char *folder, size_t *comparisons,
                        StringList *found, Error *error) {
    if (*text == '/' || strstr(text, "://") || strstr(text, "::"))
        return fail(error, ERROR_BAD_DATASET, "the pattern %s leads outside the dataset, or into an archive", text);
    NamePattern pattern;
    Path whole;
    if (!path_format(&whole, error, "%s%s%s", folder, *folder ? "/" : "", text))
        return fail(error, ERROR_BAD_DATASET, "the pattern %.200s... is too long", text);
    if (!name_pattern_compile(&pattern, whole.text, error))
        return false;
    // Only the names that start as the pattern does are tried, so a card may list its files one by one.
    char *end = whole.text;
    for (int i = 0; i < pattern.count; i++)
        end = stpcpy(stpcpy(end, i ? "/" : ""), pattern.parts[i]);
    size_t fixed = strcspn(whole.text, PATTERN_WILDCARDS), before = found->count;
    bool has_wildcard = whole.text[fixed];
    whole.text[fixed] = '\0';
    for (size_t i = string_list_seek(files, whole.text);
         i < files->count && strncmp(files->items[i], whole.text, fixed) == 0; i++) {
        pulse_advance();
        if (++*comparisons > MAX_COMPARISONS || found->count > MAX_DATASET_FILES)
            return fail(error, ERROR_BAD_DATASET, "there are too many patterns for so many files");
        if (name_pattern_matches(&pattern, files->items[i]))
            string_list_add(found, "%s", files->items[i]);
    }
    if (found->failed)
        return fail_memory(error);
    return has_wildcard || found->count > before || fail(error, ERROR_BAD_DATASET, "it has no file %s", whole.text);
}

bool files_matching(const char *pattern, const StringList *files, const char *folder, StringList *found, Error *error) {
    return add_matches(pattern, files, folder, &(size_t){0}, found, error);
}

bool split_files(const cJSON *patterns, const StringList *files, const char *folder, StringList *found, Error *error) {
    size_t comparisons = 0;
    for (const cJSON *pattern = patterns->child; pattern; pattern = pattern->next)
        if (!add_matches(pattern->valuestring, files, folder, &comparisons, found, error))
            return false;
    return true;
}

// Guessing

static bool add_pattern(cJSON *patterns, const char *before, const char *word, const char *after, Error *error) {
    Path text;
    return path_format(&text, error, "%s%s%s", before, word, after) &&
           (cJSON_AddItemToArray(patterns, cJSON_CreateString(text.text)) || fail_memory(error));
}

// What comes before the last -NNNNN-of-NNNNN.
static void add_shards_split(const char *path, StringList *names) {
    const char *name = strrchr(path, '/') + 1;
    for (size_t length = strlen(name); length; length--) {
        int matched = 0;
        if (sscanf(name + length, "-%*5[0-9]-of-%*5[0-9]%n", &matched) == 0 &&
            matched == sizeof "-00000-of-00000" - 1) {
            if (strcspn(name, PATTERN_WILDCARDS) >= length)
                string_list_add(names, "%.*s", (int)length, name);
            return;
        }
    }
}

static bool guess_from_shards(const StringList *files, const char *folder, cJSON *splits, Error *error) {
    StringList shards = {0}, names = {0};
    bool guessed = files_matching("data/*" SHARD_ENDING, files, folder, &shards, error);
    for (size_t i = 0; guessed && i < shards.count; i++)
        add_shards_split(shards.items[i], &names);
    string_list_sort(&names);
    guessed = guessed && (!names.failed || fail_memory(error)) &&
              (names.count <= MAX_GUESSED_SPLITS ||
               fail(error, ERROR_BAD_DATASET, "its shards name over %d splits", MAX_GUESSED_SPLITS));
    for (size_t i = 0; guessed && i < names.count; i++)
        guessed =
            add_pattern(cJSON_AddArrayToObject(splits, names.items[i]), "data/", names.items[i], SHARD_ENDING, error);
    string_list_free(&shards);
    string_list_free(&names);
    return guessed;
}

static bool guess_from_keywords(const KeywordPlace *places, const StringList *files, const char *folder, cJSON *splits,
                                Error *error) {
    bool guessed = true;
    for (size_t i = 0; guessed && i < COUNT_OF(KEYWORDS); i++) {
        cJSON *patterns = cJSON_AddArrayToObject(splits, KEYWORDS[i].split);
        for (const char *const *keyword = KEYWORDS[i].keywords; *keyword; keyword++)
            for (const KeywordPlace *place = places; guessed && place->before; place++)
                guessed = add_pattern(patterns, place->before, *keyword, place->after, error);
        StringList found = {0};
        guessed = guessed && split_files(patterns, files, folder, &found, error);
        if (!found.count)
            cJSON_DeleteItemFromObjectCaseSensitive(splits, KEYWORDS[i].split);
        string_list_free(&found);
    }
    return guessed;
}

bool splits_guess(const StringList *files, const char *folder, cJSON *splits, Error *error) {
    return guess_from_shards(files, folder, splits, error) &&
           (splits->child || guess_from_keywords(IN_FOLDERS, files, folder, splits, error)) &&
           (splits->child || guess_from_keywords(IN_FILES, files, folder, splits, error));
}

// Choosing

bool split_is_held_out(const char *name) {
    for (size_t i = 1; i < COUNT_OF(KEYWORDS); i++)
        for (const char *const *keyword = KEYWORDS[i].keywords; *keyword; keyword++)
            if (strcasestr(name, *keyword))
                return true;
    return false;
}

bool path_suggests_held_out(const char *path) {
    for (size_t i = 1; i < COUNT_OF(KEYWORDS); i++)
        for (const char *const *keyword = KEYWORDS[i].keywords; *keyword; keyword++)
            for (const char *at = path; (at = strcasestr(at, *keyword)); at++)
                if ((at == path || !isalpha((unsigned char)at[-1])) && !isalpha((unsigned char)at[strlen(*keyword)]))
                    return true;
    return false;
}

NamesInWords splits_in_words(const cJSON *splits) {
    StringList names = {0};
    for (const cJSON *split = splits->child; split; split = split->next)
        string_list_add(&names, "%s", split->string);
    NamesInWords words = string_list_in_words(&names);
    string_list_free(&names);
    return words;
}

// The only split will do, unless it is meant for the other side.
static const cJSON *default_split(const cJSON *splits, bool for_evaluation) {
    const cJSON *usual = json_get(splits, for_evaluation ? "validation" : "train"), *first = splits->child;
    if (!usual && for_evaluation)
        usual = json_get(splits, "test");
    bool suits = for_evaluation ? strcmp(first->string, "train") != 0 : !split_is_held_out(first->string);
    return usual ? usual : !first->next && suits ? first : NULL;
}

const cJSON *splits_choose(const cJSON *splits, const char *name, bool for_evaluation, Error *error) {
    const cJSON *split = name ? json_get(splits, name) : default_split(splits, for_evaluation);
    if (!split && !name)
        error_set_field(error, ERROR_BAD_DATASET, "split", "it has no %s split; set `split` to one of: %s",
                        for_evaluation ? "validation or test" : "train", splits_in_words(splits).text);
    else if (!split)
        error_set_field(error, ERROR_BAD_DATASET, "split", "it has no split %s%s; its splits are: %s", name,
                        strchr(name, '[')   ? " (take part of a split with `skip` and `limit`)"
                        : strchr(name, '+') ? " (join splits with a list of datasets)"
                                            : "",
                        splits_in_words(splits).text);
    return split;
}
