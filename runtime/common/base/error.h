// Errors as values. A function that can fail takes an Error last and returns false or NULL after filling it in.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// The names of these codes (error_code_name) are part of the API.
typedef enum {
    ERROR_INTERNAL,
    ERROR_INVALID_JSON,
    ERROR_INVALID_SPEC,
    ERROR_INVALID_REQUEST,
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,
    ERROR_TOO_LARGE,
    ERROR_FORBIDDEN,
    ERROR_QUEUE_FULL,
    ERROR_BAD_DATASET,
    ERROR_BAD_MODEL,
    ERROR_NO_CHAT_TEMPLATE,
    ERROR_BAD_CHECKPOINT,
    ERROR_INPUTS_CHANGED,
    ERROR_DOWNLOAD_FAILED,
    ERROR_OUT_OF_MEMORY,
    ERROR_NON_FINITE_LOSS,
    ERROR_COUNT_MISMATCH,
    ERROR_REPLICA_MISMATCH,
    ERROR_WORKER_STALLED,
    ERROR_WORKER_DIED,
    ERROR_COLLECTIVE_MISMATCH,
    ERROR_COLLECTIVE_FAILED,
    ERROR_PEER_TO_PEER_FAILED,
    ERROR_DEVICE_FAILED,
    ERROR_DISK_FULL,
    ERROR_IO,
    ERROR_CODE_COUNT
} ErrorCode;

typedef struct {
    ErrorCode code;
    char message[1024]; // always valid UTF-8
    char param[128];    // dotted path of the spec field at fault, or empty
    size_t offset;      // of the byte at fault, from a parser that says it sets this
} Error;

void error_set(Error *error, ErrorCode code, const char *format, ...) PRINTF_LIKE(3);
void error_set_field(Error *error, ErrorCode code, const char *param, const char *format, ...) PRINTF_LIKE(4);
// Appends errno's text. `code` is for a name that is wrong or closed to this user; any other errno blames the machine.
void error_set_errno(Error *error, ErrorCode code, const char *format, ...) PRINTF_LIKE(3);
// Puts "context: " before the message. The code changes too, unless it blames the machine.
void error_wrap(Error *error, ErrorCode code, const char *format, ...) PRINTF_LIKE(3);

// `return fail(...)` reports and returns false. Macros, so that static analysis sees the false.
#define fail(...) (error_set(__VA_ARGS__), error_false())
#define fail_field(...) (error_set_field(__VA_ARGS__), error_false())
#define fail_errno(...) (error_set_errno(__VA_ARGS__), error_false())
#define fail_within(...) (error_wrap(__VA_ARGS__), error_false())
#define fail_memory(error) fail(error, ERROR_OUT_OF_MEMORY, "out of memory in %s", __func__)

static inline bool error_false(void) {
    return false;
}

// A full disk, exhausted memory or failed I/O: such an error says nothing of the input, and may pass.
bool error_blames_machine(const Error *error);

const char *error_code_name(ErrorCode code);
// ERROR_INTERNAL for a name that is not known.
ErrorCode error_code_from_name(const char *name);
