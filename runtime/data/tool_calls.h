// Tools and the calls of them, from the spellings of OpenAI, ShareGPT and tables into the one that a template takes.
// Each value may also be a string that holds its JSON.
#pragma once

#include "runtime/data/transcript.h"

// `tools` is a list.
bool write_tools(Transcript *transcript, JsonView tools, Error *error);
// Writes a list. `calls` is one call or a list of them.
bool write_tool_calls(Transcript *transcript, JsonView calls, Error *error);
// False for null, and for what a table puts in its place.
bool has_tool_calls(JsonView calls);
