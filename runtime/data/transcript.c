#include "runtime/data/transcript.h"

#include <string.h>

#include "runtime/common/base/json.h"

// The offsets are into the JSON, which moves as it grows.
typedef struct {
    const char *field, *place; // of an offer
    const char *required;      // or else what it is
    size_t key, value, end;
} Offer;

void transcript_start(Transcript *transcript, const ChatDialect *dialect) {
    transcript->dialect = dialect;
    transcript->has_null_arguments = false;
    buffer_clear(&transcript->json);
    buffer_clear(&transcript->offers);
    buffer_clear(&transcript->unread);
    buffer_clear(&transcript->scratch);
}

void transcript_free(Transcript *transcript) {
    buffer_free(&transcript->json);
    buffer_free(&transcript->offers);
    buffer_free(&transcript->unread);
    buffer_free(&transcript->scratch);
}

void transcript_copy(Transcript *transcript, JsonView value) {
    buffer_append(&transcript->json, value.start, (size_t)(value.end - value.start));
}

// So the text does not depend on how the file spaced and escaped the value.
static void respace(JsonView value, Buffer *string, Buffer *json) {
    JsonKind kind = json_view_kind(value);
    if (kind == JSON_STRING) {
        string->length = 0;
        json_view_append(value, string);
        json_print_string(json, buffer_text(string), string->length);
    } else if (kind == JSON_LIST || kind == JSON_OBJECT) {
        const char *separator = "";
        buffer_append(json, value.start, 1);
        for (JsonItems items = json_items(value); json_items_next(&items); separator = ", ") {
            buffer_append_text(json, separator);
            if (kind == JSON_OBJECT) {
                respace(items.key, string, json);
                buffer_append_text(json, ": ");
            }
            respace(items.value, string, json);
        }
        buffer_append(json, value.end - 1, 1);
    } else {
        buffer_append(json, value.start, (size_t)(value.end - value.start));
    }
}

void transcript_write_as_text(Transcript *transcript, JsonView value) {
    Buffer string = {0}, text = {0};
    respace(value, &string, &text);
    json_print_string(&transcript->json, buffer_text(&text), text.length);
    transcript->json.failed |= string.failed || text.failed;
    buffer_free(&string);
    buffer_free(&text);
}

static void write_watched(Transcript *transcript, Offer offer, JsonView value) {
    offer.value = transcript->json.length;
    transcript_copy(transcript, value);
    offer.end = transcript->json.length;
    buffer_append(&transcript->offers, &offer, sizeof offer);
}

void transcript_offer(Transcript *transcript, const char *place, JsonView key, JsonView value) {
    if (json_view_kind(value) == JSON_NULL)
        return;
    transcript_write(transcript, ",");
    Offer offer = {.field = transcript->field, .place = place, .key = transcript->json.length};
    transcript_copy(transcript, key);
    transcript_write(transcript, ":");
    write_watched(transcript, offer, value);
}

void transcript_require(Transcript *transcript, const char *what, JsonView value) {
    write_watched(transcript, (Offer){.required = what}, value);
}

void transcript_note_unread(Transcript *transcript, const char *name) {
    buffer_append(&transcript->unread, name, strlen(name) + 1);
}

void transcript_note_unread_key(Transcript *transcript, const char *place, JsonView key) {
    Buffer *unread = &transcript->unread;
    size_t start = unread->length;
    buffer_printf(unread, "%s[].%s", transcript->field, place);
    json_view_append(key, unread);
    if (!unread->failed)
        unread->length = start + strlen(unread->data + start); // a NUL in the key would start another name
    buffer_append(unread, "", 1);
}

bool transcript_settle(Transcript *transcript, const ChatRun *run, Error *error) {
    const char *json = transcript->json.data;
    const Offer *offers = (const Offer *)transcript->offers.data;
    for (size_t i = 0; i < transcript->offers.length / sizeof *offers; i++) {
        const Offer *offer = &offers[i];
        if (chat_run_has_read(run, (JsonView){json + offer->value, json + offer->end}))
            continue;
        if (offer->required)
            return fail(error, ERROR_BAD_DATASET, "the chat template passes over %s", offer->required);
        transcript->field = offer->field;
        transcript_note_unread_key(transcript, offer->place, (JsonView){json + offer->key, json + offer->value - 1});
    }
    return !(transcript->offers.failed || transcript->unread.failed) || fail_memory(error);
}
