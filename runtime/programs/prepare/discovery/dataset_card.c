#include "runtime/programs/prepare/discovery/dataset_card.h"

#include <ctype.h>
#include <string.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/yaml_reader.h"

static const YamlOptions CARD_YAML = {ERROR_BAD_DATASET, .max_values = 2000000, .max_bytes = 32 << 20,
                                      .max_depth = 128};

static bool is_rule(const char *line, const char *end) {
    if (end - line < 3 || memcmp(line, "---", 3) != 0)
        return false;
    for (line += 3; line < end && (*line == ' ' || *line == '\t');)
        line++;
    return line == end || *line == '\n' || *line == '\r';
}

// From a first line of --- up to the next one, or nothing. The first stays, which keeps the lines' numbers.
static size_t header_size(const char *text, size_t size) {
    const char *end = text + size, *at = text + (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    while (at < end && isspace((unsigned char)*at))
        at++;
    if (is_rule(at, end))
        for (; at < end; at++)
            if ((*at == '\n' || *at == '\r') && is_rule(at + 1, end))
                return (size_t)(at + 1 - text);
    return 0;
}

bool card_parse(const char *name, const char *text, size_t size, cJSON **configs, Error *error) {
    const char *extension = strrchr(name, '.');
    if (size && extension && strcmp(extension, ".md") == 0)
        size = header_size(text, size);
    cJSON *card = NULL;
    if (size && !yaml_read(text, size, &CARD_YAML, &card, error))
        return fail_within(error, ERROR_BAD_DATASET, "%s", name);
    cJSON *found = cJSON_IsObject(card) ? cJSON_DetachItemFromObjectCaseSensitive(card, "configs") : NULL;
    cJSON_Delete(card);
    if (found) {
        cJSON_Delete(*configs);
        *configs = found;
    }
    return true;
}

bool card_read(const char *name, const char *path, cJSON **configs, Error *error) {
    MappedFile file;
    bool read =
        file_map(path, ERROR_BAD_DATASET, &file, error) && card_parse(name, file.data, file.size, configs, error);
    file_unmap(&file);
    return read;
}
