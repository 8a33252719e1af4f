#include "runtime/data/message.h"

#include <string.h>

#include "runtime/data/tool_calls.h"

// Names match in any letter case, as those of a row's own fields do.
static const char *const ROLE_KEYS[] = {"role", "from", NULL}, *const CONTENT_KEYS[] = {"content", "value", NULL};
static const char *const CALL_KEYS[] = {"tool_calls", "function_call", NULL};
static const char *const TRAIN_KEYS[] = {"weight", "train", "training", "loss", "loss_weight", "loss_mask", NULL};
static const char *const SKIP_KEYS[] = {"masked", NULL}, *const SPAN_KEYS[] = {"train_detail", "training_detail", NULL};
static const char *const PART_TEXT_KEYS[] = {"text", "value", "content", NULL};
static const char *const TEXT_TYPES[] = {"text", "input_text", "output_text", NULL};

// The first of each is the one that templates know.
static const char *const *const ROLES[] = {
    [ROLE_SYSTEM] = (const char *const[]){"system", "developer", NULL},
    [ROLE_USER] = (const char *const[]){"user", "human", "prompter", NULL},
    [ROLE_ASSISTANT] = (const char *const[]){"assistant", "gpt", "model", "chatgpt", "bot", NULL},
    [ROLE_TOOL] = (const char *const[]){"tool", "function", "observation", "ipython", "environment",
                                        "function_response", "tool_response", NULL},
};
// An answer whose content is its calls.
static const char *const CALLER_ROLES[] = {"function_call", "tool_call", NULL};

// Its place among the names, or -1.
static int rank_among(JsonView name, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (json_view_is_any_case(name, names[i]))
            return i;
    return -1;
}

static bool is_among(JsonView name, const char *const *names) {
    return rank_among(name, names) >= 0;
}

// Of two names for one part, the earlier in `names` wins.
static void consider(MessagePart *part, const JsonItems *member, const char *const *names) {
    int rank = rank_among(member->key, names);
    if (rank >= 0 && (!part->key.start || rank < rank_among(part->key, names)))
        *part = (MessagePart){member->key, member->value};
}

static bool refuse_name(const char *before, JsonView name, const char *after, Error *error) {
    Buffer text = {0};
    json_view_append(name, &text);
    error_set(error, ERROR_BAD_DATASET, "%s%.40s%s", before, buffer_text(&text), after);
    buffer_free(&text);
    return false;
}

// Reading

static bool is_flag(JsonView key) {
    return is_among(key, TRAIN_KEYS) || is_among(key, SKIP_KEYS);
}

static bool read_flag(Message *message, JsonView key, JsonView value, Error *error) {
    double number = json_view_number_or_boolean(value);
    if (number != 0 && number != 1)
        return refuse_name("`", key, "` must be 0 or 1, or true or false", error);
    bool excludes = (number == 1) == is_among(key, SKIP_KEYS);
    if (message->flag.start && excludes != message->is_excluded)
        return refuse_name("`", key, "` contradicts another key on whether to train on this message", error);
    message->flag = key;
    message->is_excluded = excludes;
    return true;
}

static bool read_role(Message *message, Error *error) {
    JsonView name = message->speaker.value;
    if (json_view_kind(name) != JSON_STRING)
        return fail(error, ERROR_BAD_DATASET, "expected an object with `role` and `content`, or `from` and `value`");
    for (message->role = 0; message->role < COUNT_OF(ROLES); message->role++)
        if (is_among(name, ROLES[message->role]))
            return true;
    if (!is_among(name, CALLER_ROLES))
        return refuse_name("the role \"", name, "\" is not system, user, assistant or tool", error);
    message->role = ROLE_ASSISTANT;
    if (!message->calls.key.start) {
        message->calls = message->content;
        message->content = (MessagePart){0};
    }
    return true;
}

bool message_read(JsonView object, Message *message, Error *error) {
    *message = (Message){.whole = object};
    for (JsonItems member = json_items(object); json_items_next(&member);) {
        if (json_view_kind(member.value) == JSON_NULL)
            continue;
        consider(&message->speaker, &member, ROLE_KEYS);
        consider(&message->content, &member, CONTENT_KEYS);
        if (member.key.start == message->speaker.key.start || member.key.start == message->content.key.start)
            continue;
        if (has_tool_calls(member.value))
            consider(&message->calls, &member, CALL_KEYS);
        if (json_view_kind(member.value) == JSON_STRING && !json_view_is(member.value, ""))
            consider(&message->reasoning, &member, REASONING_KEYS);
        if (is_flag(member.key) && !read_flag(message, member.key, member.value, error))
            return false;
        if (is_among(member.key, SPAN_KEYS) && json_view_first(member.value).start)
            return refuse_name("`", member.key,
                               "` would train on part of a message; give such rows `input_ids` and `labels`", error);
    }
    return read_role(message, error) &&
           (!message->calls.key.start || message->role == ROLE_ASSISTANT ||
            refuse_name("only the assistant's messages can have `", message->calls.key, "`", error));
}

// Content

// Missing unless the part is one of text.
static MessagePart text_of_part(JsonView part) {
    MessagePart text = {0};
    for (JsonItems member = json_items(part); json_items_next(&member);)
        if (json_view_kind(member.value) == JSON_STRING)
            consider(&text, &member, PART_TEXT_KEYS);
    JsonView type = json_view_member(part, "type");
    return json_view_kind(type) == JSON_NULL || is_among(type, TEXT_TYPES) ? text : (MessagePart){0};
}

static bool check_part(JsonView part, JsonView text_key, Transcript *transcript, Error *error) {
    JsonView type = json_view_member(part, "type");
    if (!text_key.start)
        return json_view_kind(type) == JSON_STRING && !is_among(type, TEXT_TYPES)
                   ? refuse_name("a part of `content` is not text, but of the type \"", type, "\"", error)
                   : fail(error, ERROR_BAD_DATASET, "a part of `content` is not text");
    for (JsonItems member = json_items(part); json_items_next(&member);) {
        if (member.key.start == text_key.start || member.value.start == type.start ||
            json_view_kind(member.value) == JSON_NULL)
            continue;
        if (is_flag(member.key))
            return refuse_name("a part of `content` has `", member.key, "`, which only a whole message can have",
                               error);
        transcript_note_unread_key(transcript, "content[].", member.key);
    }
    return true;
}

static bool write_parts(JsonView parts, Transcript *transcript, Error *error) {
    bool stay_apart = transcript->dialect->content.as_structure;
    const char *separator = "";
    transcript_write(transcript, stay_apart ? "[" : "\"");
    for (JsonItems part = json_items(parts); json_items_next(&part); separator = ",") {
        MessagePart text = text_of_part(part.value);
        if (!check_part(part.value, text.key, transcript, error))
            return false;
        if (stay_apart) {
            buffer_printf(&transcript->json, "%s{\"type\":\"text\",\"text\":", separator);
            transcript_copy(transcript, text.value);
            transcript_write(transcript, "}");
        } else {
            transcript_copy(transcript, (JsonView){text.value.start + 1, text.value.end - 1});
        }
    }
    transcript_write(transcript, stay_apart ? "]" : "\"");
    return true;
}

// A tool may answer with any value, even a list of records that have a `text`.
static bool is_result_value(const Message *message) {
    JsonView content = message->content.value;
    if (message->role != ROLE_TOOL || json_view_kind(content) == JSON_STRING || json_view_kind(content) == JSON_NULL)
        return false;
    return json_view_kind(content) != JSON_LIST ||
           !is_among(json_view_member(json_view_first(content), "type"), TEXT_TYPES);
}

static bool write_content(const Message *message, Transcript *transcript, Error *error) {
    const ChatDialect *dialect = transcript->dialect;
    JsonView content = message->content.value;
    JsonKind kind = json_view_kind(content);
    bool is_result = is_result_value(message);
    if (message->calls.key.start && kind == JSON_NULL) {
        if (dialect->no_content)
            buffer_printf(&transcript->json, ",\"content\":%s", dialect->no_content);
        return true;
    }
    transcript_write(transcript, ",\"content\":");
    if (kind == JSON_LIST && !is_result)
        return write_parts(content, transcript, error);
    if (kind != JSON_STRING && !is_result)
        return fail(error, ERROR_BAD_DATASET,
                    "`content` must be a string, and is %s; a message with no text needs \"\"",
                    message->content.key.start ? json_kind_name(kind) : "missing or null");
    if (kind == JSON_OBJECT && dialect->takes_result_objects) {
        transcript_copy(transcript, content);
        return true;
    }
    transcript_write(transcript, dialect->content.as_text ? "" : "[{\"type\":\"text\",\"text\":");
    (is_result ? transcript_write_as_text : transcript_copy)(transcript, content);
    transcript_write(transcript, dialect->content.as_text ? "" : "}]");
    return true;
}

void message_text(const Message *message, Buffer *text) {
    JsonView content = message->content.value;
    buffer_clear(text);
    if (json_view_kind(content) == JSON_STRING)
        json_view_append(content, text);
    for (JsonItems part = json_items(is_result_value(message) ? (JsonView){0} : content); json_items_next(&part);)
        json_view_append(text_of_part(part.value).value, text);
}

// Writing

static bool is_ours(const Message *message, const JsonItems *member) {
    const char *key = member->key.start;
    return key == message->speaker.key.start || key == message->content.key.start || key == message->calls.key.start ||
           key == message->reasoning.key.start || is_flag(member->key) ||
           (is_among(member->key, CALL_KEYS) && !has_tool_calls(member->value)) ||
           (is_among(member->key, REASONING_KEYS) && json_view_is(member->value, ""));
}

static void write_reasoning(const Message *message, Transcript *transcript) {
    const char *key = transcript->dialect->reasoning_key;
    if (key && message->role == ROLE_ASSISTANT) {
        buffer_printf(&transcript->json, ",\"%s\":", key);
        transcript_copy(transcript, message->reasoning.value);
    } else {
        transcript_note_unread_key(transcript, "", message->reasoning.key);
    }
}

// Whether a member of this name has been written, under its template's name for it.
static bool is_taken(const Transcript *transcript, JsonView key) {
    const char *reasoning = transcript->dialect->reasoning_key;
    return json_view_is(key, "role") || json_view_is(key, "content") || json_view_is(key, "tool_calls") ||
           (reasoning && json_view_is(key, reasoning));
}

bool message_write(const Message *message, Transcript *transcript, Error *error) {
    transcript_write(transcript, "{\"role\":\"");
    transcript_write(transcript, ROLES[message->role][0]);
    transcript_write(transcript, "\"");
    if (!write_content(message, transcript, error))
        return false;
    if (message->calls.key.start) {
        transcript_write(transcript, ",\"tool_calls\":");
        if (!write_tool_calls(transcript, message->calls.value, error))
            return false;
    }
    if (message->reasoning.key.start)
        write_reasoning(message, transcript);
    for (JsonItems member = json_items(message->whole); json_items_next(&member);) {
        if (json_view_kind(member.value) == JSON_NULL || is_ours(message, &member))
            continue;
        if (is_taken(transcript, member.key))
            transcript_note_unread_key(transcript, "", member.key);
        else
            transcript_offer(transcript, "", member.key, member.value);
    }
    transcript_write(transcript, "}");
    return true;
}
