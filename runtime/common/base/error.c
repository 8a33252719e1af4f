#include "runtime/common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/utf8.h"

static const char *const CODE_NAMES[ERROR_CODE_COUNT] = {
    [ERROR_INTERNAL] = "internal_error",
    [ERROR_INVALID_JSON] = "invalid_json",
    [ERROR_INVALID_SPEC] = "invalid_spec",
    [ERROR_INVALID_REQUEST] = "invalid_request",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_FORBIDDEN] = "forbidden",
    [ERROR_QUEUE_FULL] = "queue_full",
    [ERROR_BAD_DATASET] = "bad_dataset",
    [ERROR_BAD_MODEL] = "bad_model",
    [ERROR_NO_CHAT_TEMPLATE] = "no_chat_template",
    [ERROR_BAD_CHECKPOINT] = "bad_checkpoint",
    [ERROR_INPUTS_CHANGED] = "inputs_changed",
    [ERROR_DOWNLOAD_FAILED] = "download_failed",
    [ERROR_OUT_OF_MEMORY] = "out_of_memory",
    [ERROR_NON_FINITE_LOSS] = "non_finite_loss",
    [ERROR_COUNT_MISMATCH] = "count_mismatch",
    [ERROR_REPLICA_MISMATCH] = "replica_mismatch",
    [ERROR_WORKER_STALLED] = "worker_stalled",
    [ERROR_WORKER_DIED] = "worker_died",
    [ERROR_COLLECTIVE_MISMATCH] = "collective_mismatch",
    [ERROR_COLLECTIVE_FAILED] = "collective_failed",
    [ERROR_PEER_TO_PEER_FAILED] = "peer_to_peer_failed",
    [ERROR_DEVICE_FAILED] = "device_failed",
    [ERROR_DISK_FULL] = "disk_full",
    [ERROR_IO] = "io_error",
};

// Sets the message to "formatted" or "formatted: cause". The arguments may point into the old message.
__attribute__((format(printf, 3, 0))) static void compose(Error *error, const char *cause, const char *format,
                                                          va_list arguments) {
    char text[sizeof error->message];
    int length = vsnprintf(text, sizeof text, format, arguments);
    if (cause && length >= 0 && (size_t)length < sizeof text)
        snprintf(text + length, sizeof text - (size_t)length, ": %s", cause);
    utf8_repair(text, strlen(text));
    snprintf(error->message, sizeof error->message, "%s", text);
}

void error_set(Error *error, ErrorCode code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(error, NULL, format, arguments);
    va_end(arguments);
    error->code = code;
    error->param[0] = '\0';
}

void error_set_field(Error *error, ErrorCode code, const char *param, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(error, NULL, format, arguments);
    va_end(arguments);
    error->code = code;
    snprintf(error->param, sizeof error->param, "%s", param);
    utf8_repair(error->param, strlen(error->param));
}

// Only a failure that the caller's name or request explains is the caller's to classify. Any other is the machine's.
static ErrorCode code_of_errno(int number, ErrorCode code) {
    static const int ABOUT_THE_REQUEST[] = {ENOENT, ENOTDIR, EISDIR, ELOOP, ENAMETOOLONG,
                                            EEXIST, EACCES,  EPERM,  EINVAL};
    for (size_t i = 0; i < COUNT_OF(ABOUT_THE_REQUEST); i++)
        if (number == ABOUT_THE_REQUEST[i])
            return code;
    return number == ENOSPC || number == EDQUOT ? ERROR_DISK_FULL : number == ENOMEM ? ERROR_OUT_OF_MEMORY : ERROR_IO;
}

void error_set_errno(Error *error, ErrorCode code, const char *format, ...) {
    int number = errno;
    char cause[128];
    va_list arguments;
    va_start(arguments, format);
    compose(error, strerror_r(number, cause, sizeof cause), format, arguments);
    va_end(arguments);
    error->code = code_of_errno(number, code);
    error->param[0] = '\0';
    errno = number;
}

void error_wrap(Error *error, ErrorCode code, const char *format, ...) {
    Error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    compose(error, cause.message, format, arguments);
    va_end(arguments);
    if (!error_blames_machine(error))
        error->code = code;
}

bool error_blames_machine(const Error *error) {
    return error->code == ERROR_DISK_FULL || error->code == ERROR_OUT_OF_MEMORY || error->code == ERROR_IO;
}

const char *error_code_name(ErrorCode code) {
    return CODE_NAMES[code];
}

ErrorCode error_code_from_name(const char *name) {
    for (int code = 0; name && code < ERROR_CODE_COUNT; code++)
        if (strcmp(name, CODE_NAMES[code]) == 0)
            return (ErrorCode)code;
    return ERROR_INTERNAL;
}
