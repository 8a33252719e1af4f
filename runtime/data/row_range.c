#include "runtime/data/row_range.h"

bool row_range_next(RowRange *range, RawRow *row, Error *error) {
    *row = (RawRow){0};
    if (range->spec->has.limit && range->taken == range->spec->limit)
        return true;
    while (range->source->next(range->source, row, error)) {
        if (!row->bytes)
            return true;
        if (range->skipped == range->spec->skip) {
            range->taken += !row->blank;
            return true;
        }
        range->skipped += !row->blank;
    }
    return false;
}
