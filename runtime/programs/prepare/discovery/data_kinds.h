// Which files are data, and of which kind, by their extensions.
// On the Hub any extension of a name counts, as in `datasets`. In a folder only the last does, before one such as .gz,
// so that editors' copies and indexes are not data; and Markdown is text.
#pragma once

#include "runtime/programs/prepare/paths/string_list.h"

bool is_data_file(const char *name, bool is_local);
// Deals `files` out, in order: those of the commonest kind to `kept`, and the others to `rest`. If none is of a known
// kind, all are kept.
void keep_commonest_kind(const StringList *files, bool is_local, StringList *kept, StringList *rest);
