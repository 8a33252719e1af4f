#pragma once

#include <stddef.h>

// The length of the longest prefix that is valid UTF-8.
size_t utf8_valid_prefix(const char *text, size_t length);
// Overwrites each byte that is not part of a valid character with '?'.
void utf8_repair(char *text, size_t length);
// Replaces invalid UTF-8 and control characters, which could steer a terminal.
void utf8_make_printable(char *text);
