#include "jobs/notify/event_format.h"

#include "runtime/common/base/clock.h"
#include "runtime/common/spec/fields.h"

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_NUMBER = 2, SESSION_STATUS = 1, STATUS_START = 1 };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie in memory");

static void put_varint(Buffer *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        buffer_append(out, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    buffer_append(out, &(uint8_t){(uint8_t)value}, 1);
}

static void put_key(Buffer *out, unsigned field, unsigned wire) {
    put_varint(out, field << 3 | wire);
}

// Frees `inner`.
static void put_bytes(Buffer *out, unsigned field, Buffer *inner) {
    put_key(out, field, WIRE_BYTES);
    put_varint(out, inner->length);
    buffer_append(out, buffer_text(inner), inner->length);
    out->failed |= inner->failed;
    buffer_free(inner);
}

// The bytes, and then their CRC-32C in the format's disguise.
static void put_checked(Buffer *out, const void *bytes, size_t size) {
    uint32_t crc = ~0U;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
    buffer_append(out, bytes, size);
    buffer_append(out, &masked, sizeof masked);
}

// Frees `content`.
static void put_event(Buffer *out, double time, int64_t step, unsigned field, Buffer *content) {
    Buffer event = {0};
    put_key(&event, EVENT_TIME, WIRE_64_BITS);
    buffer_append(&event, &time, sizeof time);
    put_key(&event, EVENT_STEP, WIRE_VARINT);
    put_varint(&event, (uint64_t)step);
    put_bytes(&event, field, content);
    put_checked(out, &(uint64_t){event.length}, sizeof(uint64_t));
    put_checked(out, buffer_text(&event), event.length);
    out->failed |= event.failed;
    buffer_free(&event);
}

void events_print_start(Buffer *out) {
    Buffer version = {0}, session = {0};
    buffer_append_text(&version, "brain.Event:2");
    put_event(out, clock_unix(), 0, EVENT_VERSION, &version);
    put_key(&session, SESSION_STATUS, WIRE_VARINT);
    put_varint(&session, STATUS_START);
    put_event(out, clock_unix(), 0, EVENT_SESSION, &session);
}

static void put_scalar(Buffer *summary, const char *section, const char *name, double number) {
    Buffer tag = {0}, value = {0};
    buffer_printf(&tag, "%s/%s", section, name);
    put_bytes(&value, VALUE_TAG, &tag);
    put_key(&value, VALUE_NUMBER, WIRE_32_BITS);
    buffer_append(&value, &(float){(float)number}, sizeof(float));
    put_bytes(summary, SUMMARY_VALUE, &value);
}

void events_print_record(Buffer *out, const Record *record) {
    static const char *const ENVELOPE[] = {"id", "attempt", "time", "step", NULL};
    const char *section = record->kind == RECORD_METRICS ? "train" : "eval";
    cJSON *json = cJSON_ParseWithLength(record->json, record->length);
    Buffer summary = {.failed = !json};
    const cJSON *member, *own = json_get(json, "metrics"); // all that a command's evaluation reported
    cJSON_ArrayForEach(member, json) {
        if (cJSON_IsNumber(member) && choice_index(ENVELOPE, member->string) < 0)
            put_scalar(&summary, section, member->string, member->valuedouble);
    }
    cJSON_ArrayForEach(member, own) {
        const char *name = member->string + (strncmp(member->string, "eval_", 5) == 0 ? 5 : 0);
        if (cJSON_IsNumber(member) && !cJSON_IsNumber(json_get(json, name)))
            put_scalar(&summary, section, name, member->valuedouble);
    }
    put_event(out, json_number(json, "time", 0), json_integer(json, "step", 0), EVENT_SUMMARY, &summary);
    cJSON_Delete(json);
}
