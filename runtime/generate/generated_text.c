#include "runtime/generate/generated_text.h"

#include <string.h>

#include "runtime/common/base/utf8.h"

static bool check_memory(const GeneratedText *self, Error *error) {
    return !(self->stops.failed || self->pending.failed || self->text.failed) || fail_memory(error);
}

bool generated_text_start(GeneratedText *self, TextSettings settings, Error *error) {
    *self = (GeneratedText){.tokenizer = settings.tokenizer, .has_begun = !settings.stands_alone};
    for (int i = 0; i < settings.stop_count; i++)
        if (*settings.stops[i])
            buffer_append(&self->stops, settings.stops[i], strlen(settings.stops[i]) + 1);
    return check_memory(self, error);
}

// Of bytes that start with no whole character: how many could be the start of one.
static size_t count_partial(const char *bytes, size_t length) {
    for (size_t count = length < 3 ? length : 3; count > 0; count--)
        for (const char *filler = "\x80\xbf"; *filler; filler++) {
            char completed[4];
            memset(completed, *filler, sizeof completed);
            memcpy(completed, bytes, count);
            if (utf8_valid_prefix(completed, sizeof completed) > count)
                return count;
        }
    return 0;
}

// One U+FFFD stands for each broken character, as Unicode recommends and Python does, and for each NUL.
static void take_characters(GeneratedText *self, bool is_last) {
    const char *at = buffer_text(&self->pending), *end = at + self->pending.length;
    while (at < end) {
        size_t valid = utf8_valid_prefix(at, strnlen(at, (size_t)(end - at)));
        buffer_append(&self->text, at, valid);
        at += valid;
        size_t partial = *at == '\0' ? 0 : count_partial(at, (size_t)(end - at));
        if (at == end || (at + partial == end && !is_last))
            break;
        buffer_append_text(&self->text, "\xef\xbf\xbd");
        at += partial ? partial : 1;
    }
    if (self->pending.length > 0)
        buffer_consume(&self->pending, (size_t)(at - self->pending.data));
}

static bool may_begin_stop(const GeneratedText *self, size_t at) {
    size_t left = self->text.length - at;
    for (size_t i = 0, length; i < self->stops.length; i += length + 1) {
        length = strlen(self->stops.data + i);
        if (left < length && memcmp(self->text.data + at, self->stops.data + i, left) == 0)
            return true;
    }
    return false;
}

// A stop string can begin only in what is not settled, which is no longer than the longest of them and a token.
static void settle(GeneratedText *self) {
    const char *text = buffer_text(&self->text);
    size_t end = self->text.length;
    for (size_t i = 0, length; i < self->stops.length; i += length + 1) {
        length = strlen(self->stops.data + i);
        const char *found =
            memmem(text + self->settled, self->text.length - self->settled, self->stops.data + i, length);
        if (found && (size_t)(found - text) < end)
            end = (size_t)(found - text);
    }
    if (end < self->text.length) {
        self->is_stopped = true;
        self->settled = self->text.length = end;
    }
    while (self->settled < self->text.length && !may_begin_stop(self, self->settled))
        self->settled++;
}

bool generated_text_add(GeneratedText *self, int32_t id, Error *error) {
    if (!self->tokenizer || self->is_stopped)
        return true;
    tokenizer_decode_next(self->tokenizer, id, &self->has_begun, &self->pending);
    take_characters(self, false);
    settle(self);
    return check_memory(self, error);
}

bool generated_text_end(GeneratedText *self, Error *error) {
    if (!self->is_stopped) {
        take_characters(self, true);
        settle(self);
    }
    self->settled = self->text.length;
    return check_memory(self, error);
}

void generated_text_free(GeneratedText *self) {
    buffer_free(&self->stops);
    buffer_free(&self->pending);
    buffer_free(&self->text);
}
