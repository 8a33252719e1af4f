#include "runtime/model/families/families.h"

#include <string.h>

#include "runtime/common/base/buffer.h"

#define EACH_FAMILY(APPLY)                                                                                             \
    APPLY(GPT2)                                                                                                        \
    APPLY(LLAMA)                                                                                                       \
    APPLY(MISTRAL)                                                                                                     \
    APPLY(QWEN2)                                                                                                       \
    APPLY(QWEN3)                                                                                                       \
    /* Each is defined by the file that has the name of its model_type. */

#define DECLARE(name) extern const Family name;
#define ADDRESS(name) &(name),
EACH_FAMILY(DECLARE)
static const Family *const FAMILIES[] = {EACH_FAMILY(ADDRESS)};

const Family *families_find(const char *type, Error *error) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        if (strcmp(type, FAMILIES[i]->type) == 0)
            return FAMILIES[i];
    Buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        buffer_printf(&known, "%s%s", i == 0 ? "" : (i + 1 < COUNT_OF(FAMILIES) ? ", " : " and "), FAMILIES[i]->type);
    error_set(error, ERROR_BAD_MODEL, "the config's model_type \"%s\" is not implemented; %s are", type,
              buffer_text(&known));
    buffer_free(&known);
    return NULL;
}
