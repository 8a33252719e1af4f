#include "runtime/programs/prepare/discovery/data_kinds.h"

#include <string.h>

#include "runtime/data/sources/unpacker.h"

typedef enum { KIND_PARQUET, KIND_ARROW, KIND_JSON, KIND_TABLE, KIND_TEXT, KIND_ANY } DataKind;

// The earlier wins a tie. Arrow is here so that it is refused with its conversion, and not passed over for its JSON.
static const struct {
    const char *extension;
    DataKind kind;
    bool only_local;
} EXTENSIONS[] = {
    {"parquet", KIND_PARQUET, false}, {"arrow", KIND_ARROW, false}, {"jsonl", KIND_JSON, false},
    {"json", KIND_JSON, false},       {"csv", KIND_TABLE, false},   {"txt", KIND_TEXT, false},
    {"tsv", KIND_TABLE, false},       {"ndjson", KIND_JSON, false}, {"tab", KIND_TABLE, true},
    {"text", KIND_TEXT, true},        {"md", KIND_TEXT, true},      {"rst", KIND_TEXT, true},
    {"zip", KIND_ANY, false},
};

// Bit i stands for EXTENSIONS[i].
static unsigned extensions_of(const char *path, bool is_local) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = is_local ? memrchr(name, '.', unpacked_name_length(name)) : strchr(name, '.');
    unsigned found = 0;
    for (; dot; dot = is_local ? NULL : strchr(dot + 1, '.')) {
        size_t length = strcspn(dot + 1, ".");
        for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++)
            if (strlen(EXTENSIONS[i].extension) == length &&
                strncasecmp(dot + 1, EXTENSIONS[i].extension, length) == 0 && (is_local || !EXTENSIONS[i].only_local))
                found |= 1u << i;
    }
    return found;
}

bool is_data_file(const char *name, bool is_local) {
    return extensions_of(name, is_local);
}

// The extensions of that kind, or 0.
static unsigned commonest_kind(const StringList *files, bool is_local) {
    size_t counts[COUNT_OF(EXTENSIONS)] = {0}, best = 0;
    unsigned present = 0, wanted = 0;
    for (size_t file = 0; file < files->count; file++) {
        unsigned found = extensions_of(files->items[file], is_local);
        present |= found;
        for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++)
            counts[i] += (found >> i & 1) && EXTENSIONS[i].kind != KIND_ANY;
    }
    for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++)
        best = counts[i] > counts[best] ? i : best;
    for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++)
        if (EXTENSIONS[i].kind == EXTENSIONS[best].kind || EXTENSIONS[i].kind == KIND_ANY)
            wanted |= 1u << i;
    return wanted & present;
}

void keep_commonest_kind(const StringList *files, bool is_local, StringList *kept, StringList *rest) {
    unsigned wanted = commonest_kind(files, is_local);
    for (size_t i = 0; i < files->count; i++)
        string_list_add(!wanted || (extensions_of(files->items[i], is_local) & wanted) ? kept : rest, "%s",
                        files->items[i]);
}
