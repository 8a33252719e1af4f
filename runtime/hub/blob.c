#include "runtime/hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/pulse.h"

// Syncing as the bytes come keeps the last sync from looking like a stall.
enum { SYNC_BYTES = 64 << 20, LOCK_POLL_MICROSECONDS = 50000, TRIES = 8 };

typedef struct {
    const HubBlob *blob;
    Path path;
    int descriptor; // appends
    int64_t length; // of the file, all of which is in `digest`
    const EVP_MD *algorithm;
    EVP_MD_CTX *digest;
} Partial;

static const EVP_MD *algorithm_of(const char *etag) {
    size_t digits = strspn(etag, "0123456789abcdef");
    return etag[digits] ? NULL : digits == 64 ? EVP_sha256() : digits == 40 ? EVP_sha1() : NULL;
}

static void count_bytes(Partial *partial, const char *bytes, size_t size) {
    if (partial->algorithm)
        EVP_DigestUpdate(partial->digest, bytes, size);
    partial->length += (int64_t)size;
    pulse_set_progress(partial->length, partial->blob->size, "bytes");
}

static bool start_digest(Partial *partial, Error *error) {
    partial->length = 0;
    if (partial->algorithm && !EVP_DigestInit_ex(partial->digest, partial->algorithm, NULL))
        return fail(error, ERROR_INTERNAL, "cannot start a digest");
    if (partial->algorithm == EVP_sha1()) { // Git hashes a header too, with its terminator
        char header[32];
        int length = snprintf(header, sizeof header, "blob %lld", (long long)partial->blob->size);
        EVP_DigestUpdate(partial->digest, header, (size_t)length + 1);
    }
    return true;
}

static bool start_over(Partial *partial, Error *error) {
    if (ftruncate(partial->descriptor, 0) != 0)
        return fail_errno(error, ERROR_IO, "cannot empty %s", partial->path.text);
    return start_digest(partial, error);
}

static bool read_earlier_bytes(Partial *partial, Error *error) {
    if (!start_digest(partial, error))
        return false;
    char piece[1 << 16];
    ssize_t size;
    while ((size = pread(partial->descriptor, piece, sizeof piece, partial->length)) > 0)
        count_bytes(partial, piece, (size_t)size);
    return size == 0 || fail_errno(error, ERROR_IO, "cannot read %s", partial->path.text);
}

static bool receive(void *context, int64_t position, const char *bytes, size_t size, Error *error) {
    Partial *partial = context;
    if (position == 0 && partial->length > 0 && !start_over(partial, error))
        return false;
    if (position != partial->length || position + (int64_t)size > partial->blob->size)
        return fail(error, ERROR_DOWNLOAD_FAILED, "the server sent other bytes than were asked for");
    if (!file_write(partial->descriptor, bytes, size, partial->path.text, error))
        return false;
    count_bytes(partial, bytes, size);
    if (position / SYNC_BYTES != partial->length / SYNC_BYTES && fdatasync(partial->descriptor) != 0)
        return fail_errno(error, ERROR_IO, "cannot sync %s", partial->path.text);
    return true;
}

static bool is_intact(Partial *partial) {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    if (partial->algorithm && EVP_DigestFinal_ex(partial->digest, bytes, &size))
        for (size_t i = 0; i < size; i++)
            snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    return partial->length == partial->blob->size && (!partial->algorithm || strcmp(hex, partial->blob->etag) == 0);
}

// Only attempts that get no further count as failures, so a long download outlasts any number of broken connections.
static bool receive_rest(Partial *partial, Error *error) {
    const HubBlob *blob = partial->blob;
    int failures = 0;
    for (int64_t furthest = partial->length; partial->length < blob->size;) {
        HubReply reply;
        if (hub_client_get(blob->client, blob->route, partial->length, receive, partial, &reply, error)) {
            if (reply.status / 100 != 2 && !hub_status_may_pass(reply.status))
                return fail(error, ERROR_DOWNLOAD_FAILED, "HTTP status %ld", reply.status);
            error_set(error, ERROR_DOWNLOAD_FAILED, "HTTP status %ld, with %lld of %lld bytes", reply.status,
                      (long long)partial->length, (long long)blob->size);
        }
        if (error->code != ERROR_DOWNLOAD_FAILED)
            return false;
        if (partial->length > furthest) {
            furthest = partial->length;
            failures = 0;
        } else if (!hub_client_retry(blob->client, &failures, TRIES)) {
            return false;
        }
    }
    return true;
}

// What an earlier process left may be damaged, so a wrong digest gets a second try from nothing.
static bool fill(Partial *partial, Error *error) {
    if (!read_earlier_bytes(partial, error))
        return false;
    for (int pass = 0; pass < 2; pass++) {
        if (!receive_rest(partial, error))
            return false;
        if (is_intact(partial))
            return true;
        if (!start_over(partial, error))
            return false;
    }
    return fail(error, ERROR_DOWNLOAD_FAILED, "twice the bytes did not match the checksum %s", partial->blob->etag);
}

// Only the lock's holder may write the shared partial file, which a later process can resume.
static bool download(const HubBlob *blob, bool locked, Error *error) {
    Partial partial = {.blob = blob, .algorithm = algorithm_of(blob->etag)};
    if (!(locked ? path_format(&partial.path, error, "%s.incomplete", blob->path)
                 : path_format(&partial.path, error, "%s.%d.incomplete", blob->path, (int)getpid())))
        return false;
    if ((partial.descriptor = open(partial.path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", partial.path.text);
    bool filled = (partial.digest = EVP_MD_CTX_new()) ? fill(&partial, error) : fail_memory(error);
    EVP_MD_CTX_free(partial.digest);
    if (filled)
        return file_finish(partial.descriptor, partial.path.text, error) &&
               file_publish(partial.path.text, blob->path, error);
    close(partial.descriptor);
    if (!locked || partial.length == 0)
        unlink(partial.path.text);
    return false;
}

// The most that any process has downloaded, under whichever partial name.
static int64_t others_progress(const HubBlob *blob) {
    Path pattern;
    Error unused;
    glob_t found = {0};
    int64_t most = 0;
    if (path_format(&pattern, &unused, "%s*.incomplete", blob->path))
        glob(pattern.text, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        if (stat(found.gl_pathv[i], &status) == 0 && status.st_size > most)
            most = status.st_size;
    }
    globfree(&found);
    return most;
}

// Waits for as long as the holder's download advances.
static bool take_lock(const HubBlob *blob, int descriptor) {
    int64_t progress = -1;
    for (double give_up = 0; flock(descriptor, LOCK_EX | LOCK_NB) != 0; usleep(LOCK_POLL_MICROSECONDS)) {
        if (errno != EWOULDBLOCK)
            return false;
        int64_t now = others_progress(blob);
        if (now != progress) {
            pulse_set_progress(progress = now, blob->size, "bytes");
            give_up = clock_monotonic() + blob->patience_seconds;
        } else if (clock_monotonic() > give_up) {
            return false;
        }
    }
    return true;
}

bool hub_blob_download(const HubBlob *blob, Error *error) {
    int lock = open(blob->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    bool locked = lock >= 0 && take_lock(blob, lock);
    pulse_advance();
    bool present = path_is_file(blob->path) || download(blob, locked, error);
    if (lock >= 0)
        close(lock);
    return present;
}
