// The tokenizer, the tokens added to it, and a config that agrees with both.
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/programs/prepare/preparation.h"

#define TOKENIZER_FILE "tokenizer.json"

// Each set of files that can stand in for it. The last of a set tells that it is there.
static const struct {
    const char *last, *files[5];
} OLDER[] = {{"merges.txt", {"config.json", "added_tokens.json", "vocab.json", "merges.txt"}},
             {"vocab.txt", {"config.json", "added_tokens.json", "vocab.txt"}}};

static const struct {
    const char *role, *key;
} ROLES[] = {{"bos_token", "bos_token_id"}, {"eos_token", "eos_token_id"}, {"pad_token", "pad_token_id"}};
enum { PAD_ROLE = 2 };

// `path` is that of the last file, or empty.
static bool find_each(const Bundle *bundle, const char *const *files, Path *path, Error *error) {
    for (; *files; files++)
        if (!bundle_find(bundle, *files, path, error))
            return false;
    return true;
}

// The Hub is asked only if the job would use the answer. Settings that are malformed are for tokenizer_load to refuse.
static bool find_fallbacks(const Bundle *bundle, bool has_template_file, Error *error) {
    cJSON *settings = NULL;
    if (bundle->repo && !bundle_read_json(bundle, "tokenizer_config.json", &settings, error))
        return !error_blames_machine(error);
    bool has_template =
        has_template_file || (bundle->repo && (bundle->spec->chat_template || json_get(settings, "chat_template")));
    bool has_class = json_string(settings, "tokenizer_class", NULL);
    cJSON_Delete(settings);
    return (has_template || bundle_find(bundle, TOKENIZER_PROCESSOR_TEMPLATE_FILE, &(Path){0}, error)) &&
           (has_class || bundle_find(bundle, "config.json", &(Path){0}, error));
}

// Fetches and vets each file that tokenizer_load reads. The one it needs comes last, so a cache that has it has all.
static bool gather_files(const Bundle *bundle, Path *folder, bool *found, Error *error) {
    static const char *const SETTINGS[] = {"tokenizer_config.json", "special_tokens_map.json", TOKENIZER_TEMPLATE_FILE,
                                           NULL};
    Path path;
    if (!find_each(bundle, SETTINGS, &path, error) || !find_fallbacks(bundle, *path.text, error) ||
        (*path.text && !bundle_find(bundle, TOKENIZER_TOOL_TEMPLATE_FILE, &path, error)) ||
        !bundle_find(bundle, TOKENIZER_FILE, &path, error))
        return false;
    for (size_t i = 0; !*path.text && i < COUNT_OF(OLDER); i++) {
        FilePlace place;
        if (!bundle_look(bundle, OLDER[i].last, &place, error) ||
            (place != FILE_ABSENT && !find_each(bundle, OLDER[i].files, &path, error)))
            return false;
    }
    *found = *path.text;
    return path_format(folder, error, "%s", *found && bundle->job_folder ? dirname(path.text) : bundle->folder.text);
}

// Some tokenizers' files, as GPT-2's, leave it to the config beside them to name BOS and EOS.
static bool adopt_roles(Tokenizer *tokenizer, const Bundle *bundle, Error *error) {
    cJSON *config = NULL;
    bool adopted = true;
    if (tokenizer_special_id(tokenizer, "eos_token") < 0)
        adopted = bundle_read_json(bundle, "config.json", &config, error);
    for (size_t i = 0; adopted && i < PAD_ROLE; i++) {
        const cJSON *value = model_config_get(config, ROLES[i].key), *id = cJSON_IsArray(value) ? value->child : value;
        if (json_is_integer(id) && id->valueint >= 0 && id->valueint < tokenizer_size(tokenizer) &&
            tokenizer_special_id(tokenizer, ROLES[i].role) < 0)
            adopted = tokenizer_set_special_id(tokenizer, ROLES[i].role, id->valueint, error);
    }
    cJSON_Delete(config);
    return adopted;
}

static bool refuse(const Error *cause, const char *param, Error *error) {
    *error = *cause;
    snprintf(error->param, sizeof error->param, "%s", param);
    return false;
}

// A tokenizer that is missing or not implemented leaves its reason in `no_tokenizer`: rows of ids need none.
static bool load_from(Preparation *job, const Bundle *bundle, bool *found, Error *error) {
    Path folder;
    if (!gather_files(bundle, &folder, found, error))
        return false;
    if (!*found)
        bundle_lacks(bundle, TOKENIZER_FILE,
                     bundle_has(bundle, "vocab.json") || bundle_has(bundle, "tokenizer.model")
                         ? "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) makes one from its older files"
                         : "set tokenizer to a folder or Hub id that has one, or to \"bytes\"",
                     &job->no_tokenizer);
    else if ((job->tokenizer = tokenizer_load(folder.text, &job->no_tokenizer)))
        return adopt_roles(job->tokenizer, bundle, error);
    return !*found || !error_blames_machine(&job->no_tokenizer) || refuse(&job->no_tokenizer, bundle->param, error);
}

static bool load_named(Preparation *job, const char *name, Error *error) {
    if (strcmp(name, "bytes") == 0)
        return (job->tokenizer = tokenizer_bytes(error));
    Bundle bundle;
    bool found;
    bool opened = bundle_open(&bundle, job->link, &job->spec, name, "tokenizer", TOKENIZER_FILE, error);
    for (size_t i = 0; !opened && error->code == ERROR_BAD_MODEL && i < COUNT_OF(OLDER); i++)
        opened = bundle_open(&bundle, job->link, &job->spec, name, "tokenizer", OLDER[i].last, &(Error){0});
    bool loaded = opened && load_from(job, &bundle, &found, error);
    bundle_close(&bundle);
    return loaded && (job->tokenizer || refuse(&job->no_tokenizer, "tokenizer", error));
}

// An adapter's own tokenizer comes first, since it has the tokens that the adapter added.
static bool load_default(Preparation *job, bool *from_adapter, Error *error) {
    if (job->adapter.name && !load_from(job, &job->adapter, from_adapter, error))
        return false;
    bool found = *from_adapter;
    if (!found && job->model.name && !load_from(job, &job->model, &found, error))
        return false;
    if (!found && !job->model.name)
        error_set(&job->no_tokenizer, ERROR_BAD_MODEL,
                  "a fresh model has no tokenizer; set tokenizer to \"bytes\", a folder or a Hub id");
    if (found && !job->tokenizer)
        link_send_event(job->link, "warning", NULL, "The model's tokenizer is neither used nor exported: %s",
                        job->no_tokenizer.message);
    return true;
}

bool holds_token_id(const cJSON *value, int32_t id) {
    if (!value || !cJSON_IsArray(value))
        return value && json_is_integer(value) && value->valueint == id;
    for (const cJSON *item = value->child; item; item = item->next)
        if (json_is_integer(item) && item->valueint == id)
            return true;
    return false;
}

// Padding is left alone unless the spec names it, because in some families its id decides which row is frozen. Where
// positions count on from that id, another would shift them all, so it always stays.
static bool align_roles(Preparation *job, bool foreign) {
    const cJSON *added = job->spec.special_tokens;
    cJSON *const files[] = {job->config_json, job->generation_json};
    size_t roles = job->config.first_position > 0 ? PAD_ROLE : COUNT_OF(ROLES);
    for (size_t i = 0; i < roles; i++) {
        int32_t id = tokenizer_special_id(job->tokenizer, ROLES[i].role);
        bool known = id >= 0 && id < job->config.vocabulary;
        if (!json_get(added, ROLES[i].role) && (!foreign || i == PAD_ROLE || (!known && job->model.name)))
            continue;
        for (size_t f = 0; f < COUNT_OF(files); f++)
            if (files[f] && !holds_token_id(model_config_get(files[f], ROLES[i].key), id) &&
                !model_config_set(files[f], ROLES[i].key, known ? cJSON_CreateNumber(id) : cJSON_CreateNull()))
                return false;
    }
    return true;
}

// Some models are published with a token that has no row, which an adapter's copy of their tokenizer then has too.
static bool outgrows_base(const Preparation *job) {
    Path folder;
    Error unused;
    bool found = false;
    int size = tokenizer_size(job->tokenizer);
    if (size <= job->config.vocabulary)
        return false;
    bool at_hand = job->model.name && gather_files(&job->model, &folder, &found, &unused) && found;
    Tokenizer *base = at_hand ? tokenizer_load(folder.text, &unused) : NULL;
    bool outgrows = !base || size > tokenizer_size(base);
    tokenizer_free(base);
    return outgrows;
}

// The embedding never shrinks: new tokens first take the spare rows that many models have.
static bool grow(Preparation *job, int old_size, bool from_adapter) {
    int size = tokenizer_size(job->tokenizer), rows = job->config.vocabulary;
    if (size == old_size && !(from_adapter && outgrows_base(job)))
        return true;
    job->first_new_token = (int)min_i64(old_size, rows);
    job->new_tokens = size - job->first_new_token;
    if (!model_config_resize(job->config_json, &job->config, (int)max_i64(size, rows)))
        return false;
    link_send_event(job->link, "notice", NULL, "Added %d %s from id %d on; the embedding has %d rows", job->new_tokens,
                    job->new_tokens == 1 ? "token" : "tokens", job->first_new_token, job->config.vocabulary);
    return true;
}

bool prepare_tokenizer(Preparation *job, Error *error) {
    const char *name = job->spec.tokenizer;
    const char *template = job->spec.chat_template;
    const cJSON *added = job->spec.special_tokens;
    bool from_adapter = false;
    if (!(name ? load_named(job, name, error) : load_default(job, &from_adapter, error)))
        return false;
    if (!job->tokenizer) {
        job->no_chat = job->no_tokenizer;
        return (!added && !template) || refuse(&job->no_tokenizer, added ? "special_tokens" : "chat_template", error);
    }
    if (job->config.token_types < 2 && !tokenizer_omit_token_types(job->tokenizer, error))
        return false;
    int old_size = tokenizer_size(job->tokenizer);
    if (added && !tokenizer_add_special_tokens(job->tokenizer, added, error))
        return refuse(error, "special_tokens", error);
    job->chat = chat_template_open(job->tokenizer, template, job->spec.chat_template_kwargs, &job->no_chat);
    if (!job->chat && (template || error_blames_machine(&job->no_chat)))
        return refuse(&job->no_chat, "chat_template", error);
    return (grow(job, old_size, from_adapter) && align_roles(job, name || from_adapter)) || fail_memory(error);
}
