// Finds what a pattern matches below one of the users' folders, and looks into no folder that is closed to jobs.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/programs/prepare/paths/string_list.h"

// `root` is as the user gave it, and is empty or ends with a slash. The names are relative to it.
// `found` is sorted, and has whatever is not a folder: links that lead anywhere and pipes too, for the caller to check.
// `passed_over` gains the folders and links that might have held matches, or match themselves, and were not entered.
bool folder_walk(const cJSON *start, const char *root, const char *pattern, StringList *found, StringList *passed_over,
                 Error *error);
