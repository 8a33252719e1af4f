#include "runtime/data/tool_calls.h"

#include "runtime/common/base/json.h"

// Replaces a string by the JSON that it holds, which then lies in `text`.
static bool open_string(JsonView *value, const char *what, Buffer *text, Error *error) {
    if (json_view_kind(*value) != JSON_STRING)
        return true;
    buffer_clear(text);
    json_view_append(*value, text);
    if (text->failed)
        return fail_memory(error);
    return json_view(buffer_text(text), text->length, (JsonRules){.max_depth = JSON_MAX_DEPTH}, value, error) ||
           fail_within(error, ERROR_BAD_DATASET, "%s is a string, and must hold JSON", what);
}

static bool expect_object(JsonView value, const char *what, Error *error) {
    return json_view_kind(value) == JSON_OBJECT || fail(error, ERROR_BAD_DATASET, "%s is %s, and must be an object",
                                                        what, json_kind_name(json_view_kind(value)));
}

static bool is_wrapped(JsonView object) {
    return json_view_kind(json_view_member(object, "function")) == JSON_OBJECT;
}

bool write_tools(Transcript *transcript, JsonView tools, Error *error) {
    const char *separator = "";
    transcript_write(transcript, "[");
    for (JsonItems items = json_items(tools); json_items_next(&items); separator = ",") {
        JsonView tool = items.value;
        if (!open_string(&tool, "a tool", &transcript->scratch, error) || !expect_object(tool, "a tool", error))
            return false;
        bool wraps = transcript->dialect->wraps_tools && !is_wrapped(tool);
        transcript_write(transcript, separator);
        transcript_write(transcript, wraps ? "{\"type\":\"function\",\"function\":" : "");
        transcript_copy(transcript, tool);
        transcript_write(transcript, wraps ? "}" : "");
    }
    transcript_write(transcript, "]");
    return true;
}

static bool write_arguments(Transcript *transcript, JsonView given, Error *error) {
    static const char NONE[] = "{}";
    bool is_absent = json_view_kind(given) == JSON_NULL || json_view_is(given, "");
    JsonView object = is_absent ? (JsonView){NONE, NONE + 2} : given;
    if (!open_string(&object, "`arguments`", &transcript->scratch, error) ||
        !expect_object(object, "`arguments`", error))
        return false;
    // Within JSON text, no table can have added one.
    for (JsonItems members = json_items(given); json_items_next(&members);)
        transcript->has_null_arguments |= json_view_kind(members.value) == JSON_NULL;
    Spellings taken = transcript->dialect->arguments;
    if (taken.as_text && !is_absent && json_view_kind(given) == JSON_STRING)
        transcript_copy(transcript, given);
    else if (taken.as_structure)
        transcript_copy(transcript, object);
    else
        transcript_write_as_text(transcript, object);
    return true;
}

// The other names are Llama's, LangChain's and Anthropic's.
static const char *arguments_key(JsonView function) {
    static const char *const KEYS[] = {"arguments", "parameters", "args", "input"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        if (json_view_kind(json_view_member(function, KEYS[i])) != JSON_NULL)
            return KEYS[i];
    return KEYS[0];
}

static bool write_call(Transcript *transcript, JsonView call, Error *error) {
    if (!expect_object(call, "a tool call", error))
        return false;
    bool wrapped = is_wrapped(call);
    JsonView function = wrapped ? json_view_member(call, "function") : call, name = json_view_member(function, "name");
    if (json_view_kind(name) != JSON_STRING)
        return fail(error, ERROR_BAD_DATASET, "a tool call needs a `name`, of its own or within `function`");
    const char *arguments = arguments_key(function);
    transcript_write(transcript, "{\"type\":\"function\",\"function\":{\"name\":");
    transcript_require(transcript, "one of the tool calls; some templates take only one in a message", name);
    transcript_write(transcript, ",\"arguments\":");
    if (!write_arguments(transcript, json_view_member(function, arguments), error))
        return false;
    for (JsonItems members = json_items(wrapped ? function : (JsonView){0}); json_items_next(&members);)
        if (!json_view_is(members.key, "name") && !json_view_is(members.key, arguments))
            transcript_offer(transcript, "tool_calls[].function.", members.key, members.value);
    transcript_write(transcript, "}");
    for (JsonItems members = json_items(call); json_items_next(&members);) {
        bool is_written = json_view_is(members.key, "type") || json_view_is(members.key, "function") ||
                          (!wrapped && (json_view_is(members.key, "name") || json_view_is(members.key, arguments)));
        if (!is_written)
            transcript_offer(transcript, "tool_calls[].", members.key, members.value);
    }
    transcript_write(transcript, "}");
    return true;
}

static bool write_calls(Transcript *transcript, JsonView calls, Buffer *text, Error *error) {
    if (json_view_kind(calls) != JSON_LIST)
        return write_call(transcript, calls, error);
    const char *separator = "";
    for (JsonItems items = json_items(calls); json_items_next(&items); separator = ",") {
        transcript_write(transcript, separator);
        if (!open_string(&items.value, "a tool call", text, error) || !write_call(transcript, items.value, error))
            return false;
    }
    return true;
}

bool write_tool_calls(Transcript *transcript, JsonView calls, Error *error) {
    Buffer list_text = {0}, call_text = {0};
    transcript_write(transcript, "[");
    bool written =
        open_string(&calls, "a tool call", &list_text, error) && write_calls(transcript, calls, &call_text, error);
    transcript_write(transcript, "]");
    buffer_free(&list_text);
    buffer_free(&call_text);
    return written;
}

bool has_tool_calls(JsonView calls) {
    JsonKind kind = json_view_kind(calls);
    if (kind == JSON_STRING)
        return !json_view_is(calls, "") && !json_view_is(calls, "[]") && !json_view_is(calls, "null");
    return kind == JSON_LIST || kind == JSON_OBJECT ? json_view_first(calls).start != NULL : kind != JSON_NULL;
}
