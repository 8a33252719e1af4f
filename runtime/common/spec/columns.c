#include "runtime/common/spec/columns.h"

#include "runtime/common/spec/validation.h"

bool columns_check(const cJSON *value, const char *path, Error *error) {
    for (const cJSON *column = value->child; column; column = column->next)
        if (!fields_is_text(column))
            return fields_expected(path, "an object of column names", value, error);
    return true;
}
