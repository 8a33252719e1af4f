#include "runtime/common/protocol/channel.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

ChannelStatus channel_receive(ChannelReader *reader, int descriptor) {
    buffer_consume(&reader->bytes, reader->decoded);
    reader->searched -= reader->decoded;
    reader->decoded = 0;
    char piece[1 << 16];
    ssize_t size = read(descriptor, piece, sizeof piece);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR) ? CHANNEL_WOULD_BLOCK : CHANNEL_CLOSED;
    buffer_append(&reader->bytes, piece, (size_t)size);
    return CHANNEL_DATA;
}

bool channel_next(ChannelReader *reader, cJSON **message, Error *error) {
    *message = NULL;
    if (reader->bytes.failed)
        return fail_memory(error);
    const char *text = buffer_text(&reader->bytes), *line = text + reader->decoded;
    const char *end = memchr(text + reader->searched, '\n', reader->bytes.length - reader->searched);
    if (!end) {
        reader->searched = reader->bytes.length;
        if (reader->searched - reader->decoded > CHANNEL_MAX_MESSAGE)
            return fail(error, ERROR_TOO_LARGE, "a message is longer than the limit of %d bytes", CHANNEL_MAX_MESSAGE);
        return true;
    }
    reader->decoded = reader->searched = (size_t)(end + 1 - text);
    cJSON *value = json_parse(line, (size_t)(end - line), 2 * JSON_MAX_DEPTH, error);
    if (!value)
        return false;
    if (!json_string(value, "type", NULL)) {
        cJSON_Delete(value);
        return fail(error, ERROR_INVALID_JSON, "a message has no type");
    }
    *message = value;
    return true;
}

void channel_reader_free(ChannelReader *reader) {
    buffer_free(&reader->bytes);
    *reader = (ChannelReader){0};
}

cJSON *channel_message(const char *type) {
    cJSON *message = cJSON_CreateObject();
    if (cJSON_AddStringToObject(message, "type", type))
        return message;
    cJSON_Delete(message);
    return NULL;
}

cJSON *error_to_json(const Error *error) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "code", error_code_name(error->code));
    cJSON_AddStringToObject(json, "message", error->message);
    if (error->param[0])
        cJSON_AddStringToObject(json, "param", error->param);
    return json;
}

void error_from_json(const cJSON *json, Error *error) {
    error_set_field(error, error_code_from_name(json_string(json, "code", NULL)), json_string(json, "param", ""), "%s",
                    json_string(json, "message", "no cause was given"));
}

void channel_encode(Buffer *out, const cJSON *message) {
    json_print(out, message);
    buffer_append_text(out, "\n");
}
