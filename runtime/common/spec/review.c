#include "runtime/common/spec/review.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

Review review_begin(const Findings *findings, Error *error) {
    return (Review){.findings = findings ? *findings : (Findings){0}, .error = error};
}

bool review_is_full(const Review *review) {
    return review->faults >= REVIEW_MAX_FAULTS;
}

static bool list_fault(cJSON *faults, const Error *fault) {
    cJSON *item = cJSON_CreateObject();
    return cJSON_AddItemToArray(faults, item) && cJSON_AddStringToObject(item, "message", fault->message) &&
           json_set(item, "param", *fault->param ? cJSON_CreateString(fault->param) : cJSON_CreateNull());
}

void review_add_fault(Review *review, const Error *fault) {
    if (review_is_full(review))
        return;
    if (review->faults++ == 0)
        *review->error = *fault;
    review->out_of_memory |=
        fault->code == ERROR_OUT_OF_MEMORY || (review->findings.faults && !list_fault(review->findings.faults, fault));
    review_doubt(review, fault->param);
}

void review_refuse(Review *review, const char *path, const char *format, ...) {
    Error fault;
    char message[sizeof fault.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set_field(&fault, ERROR_INVALID_SPEC, path, "%s", message);
    review_add_fault(review, &fault);
}

void review_doubt(Review *review, const char *path) {
    buffer_append(&review->doubted, path, strlen(path) + 1);
}

static bool lies_in(const char *path, size_t length, const char *section, size_t section_length) {
    return length >= section_length && memcmp(path, section, section_length) == 0 &&
           (length == section_length || path[section_length] == '.');
}

static bool is_doubted(const Review *review, const char *path, size_t length) {
    for (size_t at = 0, size; at < review->doubted.length; at += size + 1) {
        const char *doubted = review->doubted.data + at;
        size = strlen(doubted);
        if (lies_in(path, length, doubted, size) || lies_in(doubted, size, path, length))
            return true;
    }
    return false;
}

bool review_trusts(const Review *review, const char *paths) {
    for (size_t length; *paths; paths += length + (paths[length] == ' '))
        if (is_doubted(review, paths, length = strcspn(paths, " ")))
            return false;
    return true;
}

void review_warn(Review *review, const char *warning) {
    cJSON *warnings = review->findings.warnings;
    review->out_of_memory |= warnings && !cJSON_AddItemToArray(warnings, cJSON_CreateString(warning));
}

static void list_field(Buffer *list, const char *path, const char *reason) {
    buffer_printf(list, ", %s", path);
    if (reason)
        buffer_printf(list, " (%s)", reason);
}

void review_ignore(Review *review, const char *path, const char *reason) {
    list_field(&review->ignored, path, reason);
}

void review_overrule(Review *review, const char *path, const char *reason) {
    list_field(&review->overruled, path, reason);
}

static void warn_of_unused_fields(Review *review) {
    Buffer *fields = &review->overruled, warning = {0};
    buffer_append_text(fields, buffer_text(&review->ignored));
    if (fields->length) {
        buffer_printf(&warning, REVIEW_UNUSED_HEADING "%s", fields->data + strlen(", "));
        review_warn(review, buffer_text(&warning));
    }
    review->out_of_memory |= warning.failed || fields->failed || review->ignored.failed;
    buffer_free(&warning);
}

bool review_end(Review *review) {
    warn_of_unused_fields(review);
    review->out_of_memory |= review->doubted.failed;
    buffer_free(&review->doubted);
    buffer_free(&review->overruled);
    buffer_free(&review->ignored);
    return review->out_of_memory ? fail_memory(review->error) : review->faults == 0;
}
