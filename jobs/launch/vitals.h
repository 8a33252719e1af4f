// What every child says of itself (docs/protocol.md). It may be confused or damaged, so nothing is taken on trust.
#pragma once

#include "jobs/launch/crew.h"

// `now` is the supervisor's time.
bool member_take_hello(Crew *crew, int rank, const cJSON *hello, double now, Error *error);
void vitals_take_pulse(Vitals *vitals, const cJSON *pulse, double now);

// Cuts a string member to size, keeping it UTF-8.
void report_copy_text(char *text, size_t size, const cJSON *report, const char *key, const char *fallback);
