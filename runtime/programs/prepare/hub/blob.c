// The holder of a blob's lock writes ETAG.incomplete, which any later holder resumes. A process that cannot get the
// lock writes ETAG.lockstep-RANDOM.incomplete instead.
#include "runtime/programs/prepare/hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"

#define PARTIAL_SUFFIX ".incomplete"
#define PRIVATE_INFIX ".lockstep-"

// Syncing as the bytes come keeps the last sync from looking like a stall.
enum { SYNC_BYTES = 64 << 20, LOCK_POLL_MICROSECONDS = 50000, RANGE_NOT_SATISFIABLE = 416 };

typedef struct {
    const HubBlob *blob;
    Path path;
    // At `length`, and not appending: where a lock fails to exclude, two writers put the same bytes in the same place.
    int descriptor;
    int64_t length; // all of it is in `digest`
    int64_t size;   // of the whole file; -1 until a response tells
    HubReply reply;
    const EVP_MD *algorithm;
    EVP_MD_CTX *digest;
} Partial;

static void show_progress(int64_t done, int64_t size) {
    pulse_set_progress(done, size < 0 ? 0 : size, "bytes");
}

static const EVP_MD *algorithm_of(const char *etag) {
    size_t digits = strspn(etag, "0123456789abcdef");
    return etag[digits] ? NULL : digits == 64 ? EVP_sha256() : digits == 40 ? EVP_sha1() : NULL;
}

static void count_bytes(Partial *partial, const char *bytes, size_t size) {
    if (partial->algorithm)
        EVP_DigestUpdate(partial->digest, bytes, size);
    partial->length += (int64_t)size;
    show_progress(partial->length, partial->size);
}

static bool start_digest(Partial *partial, Error *error) {
    partial->length = 0;
    if (lseek(partial->descriptor, 0, SEEK_SET) != 0)
        return fail_errno(error, ERROR_IO, "cannot rewind %s", partial->path.text);
    if (partial->algorithm && !EVP_DigestInit_ex(partial->digest, partial->algorithm, NULL))
        return fail(error, ERROR_INTERNAL, "cannot start a digest");
    if (partial->algorithm == EVP_sha1()) { // Git hashes a header too, with its terminator
        char header[32];
        int length = snprintf(header, sizeof header, "blob %lld", (long long)partial->size);
        EVP_DigestUpdate(partial->digest, header, (size_t)length + 1);
    }
    return true;
}

static bool start_over(Partial *partial, Error *error) {
    if (ftruncate(partial->descriptor, 0) != 0)
        return fail_errno(error, ERROR_IO, "cannot empty %s", partial->path.text);
    return start_digest(partial, error);
}

static bool digest_stored_bytes(Partial *partial, Error *error) {
    if (!start_digest(partial, error))
        return false;
    char piece[1 << 16];
    ssize_t size;
    while ((size = read(partial->descriptor, piece, sizeof piece)) > 0)
        count_bytes(partial, piece, (size_t)size);
    return size == 0 || fail_errno(error, ERROR_IO, "cannot read %s", partial->path.text);
}

static bool receive(void *context, int64_t position, const char *bytes, size_t size, Error *error) {
    Partial *partial = context;
    if (position == 0 && partial->length > 0 && !start_over(partial, error))
        return false;
    if (partial->size < 0)
        partial->size = partial->reply.size;
    if (position != partial->length || (partial->size >= 0 && position + (int64_t)size > partial->size))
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
    return partial->length == partial->size && (!partial->algorithm || strcmp(hex, partial->blob->etag) == 0);
}

// One request for the bytes from `length` on. Fails unless the file is then whole.
static bool request_rest(Partial *partial, Error *error) {
    const HubBlob *blob = partial->blob;
    const HubReply *reply = &partial->reply;
    if (!hub_client_get(blob->client, blob->route, partial->length, receive, partial, &partial->reply, error))
        return false;
    if (reply->last.status != 200 && reply->last.status != 206)
        return hub_reply_fail(reply, ERROR_DOWNLOAD_FAILED, error);
    if (partial->size < 0)
        partial->size = partial->length;
    return partial->length >= partial->size || fail(error, ERROR_DOWNLOAD_FAILED, "only %lld of %lld bytes came",
                                                    (long long)partial->length, (long long)partial->size);
}

// Only tries that get no further count as failures, so a long download outlasts any number of broken connections.
static bool receive_rest(Partial *partial, Error *error) {
    const HubBlob *blob = partial->blob;
    const HubRetry fresh = {.client = blob->client, .link = blob->link, .file = blob->file};
    HubRetry retry = fresh;
    int64_t furthest = partial->length;
    while ((partial->size < 0 || partial->length < partial->size) && !request_rest(partial, error)) {
        long status = partial->reply.last.status;
        bool may_pass = error->code == ERROR_DOWNLOAD_FAILED && (status < 400 || hub_status_may_pass(status));
        if (status == RANGE_NOT_SATISFIABLE && partial->size < 0) {
            partial->size = partial->length; // an earlier process got to the end
        } else if (may_pass && partial->length > furthest) {
            furthest = partial->length;
            retry = fresh;
        } else if (!may_pass || !hub_retry(&retry, &partial->reply, error)) {
            return false;
        }
    }
    return true;
}

// What an earlier process left may be damaged, so a wrong digest gets a second try from nothing.
static bool fill(Partial *partial, Error *error) {
    // A Git hash starts with the size, so without one it can only be taken at the end.
    bool digest_again = partial->blob->size < 0 && partial->algorithm == EVP_sha1();
    if (!digest_stored_bytes(partial, error))
        return false;
    for (int pass = 0; pass < 2; pass++) {
        if (!receive_rest(partial, error) || (digest_again && !digest_stored_bytes(partial, error)))
            return false;
        if (is_intact(partial))
            return true;
        partial->size = partial->blob->size;
        if (!start_over(partial, error))
            return false;
    }
    return fail(error, ERROR_DOWNLOAD_FAILED, "twice the bytes did not match the checksum %s", partial->blob->etag);
}

static bool name_partial(const char *path, bool locked, Path *partial, Error *error) {
    unsigned long long unique; // a process id is not, among the hosts and containers that share a cache
    if (locked)
        return path_format(partial, error, "%s" PARTIAL_SUFFIX, path);
    if (getrandom(&unique, sizeof unique, 0) < 0)
        return fail_errno(error, ERROR_IO, "cannot get a random name");
    return path_format(partial, error, "%s" PRIVATE_INFIX "%llx" PARTIAL_SUFFIX, path, unique);
}

// Another process that finishes the blob first sweeps this one's partial file away.
static bool publish(const Partial *partial, const char *path, Error *error) {
    bool exists;
    return file_finish(partial->descriptor, partial->path.text, error) && file_exists(path, &exists, error) &&
           (exists || file_publish(partial->path.text, path, error) ||
            (errno == ENOENT && file_exists(path, &exists, error) && exists));
}

static bool is_empty(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && status.st_size == 0;
}

static bool download(const HubBlob *blob, const char *path, bool locked, Error *error) {
    Partial partial = {.blob = blob, .size = blob->size, .algorithm = algorithm_of(blob->etag)};
    if (!name_partial(path, locked, &partial.path, error))
        return false;
    if ((partial.descriptor = open(partial.path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", partial.path.text);
    bool filled = (partial.digest = EVP_MD_CTX_new()) ? fill(&partial, error) : fail_memory(error);
    EVP_MD_CTX_free(partial.digest);
    if (!filled)
        close(partial.descriptor);
    else if (publish(&partial, path, error))
        return true;
    if (!locked || is_empty(partial.path.text))
        unlink(partial.path.text);
    return false;
}

// The most that any process has downloaded, under whichever partial name.
static int64_t others_progress(const char *path) {
    Path pattern;
    Error unused;
    glob_t found = {0};
    int64_t most = 0;
    if (path_format(&pattern, &unused, "%s*" PARTIAL_SUFFIX, path))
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
static bool take_lock(const HubBlob *blob, const char *path, int descriptor) {
    int64_t progress = -1;
    for (double give_up = 0; flock(descriptor, LOCK_EX | LOCK_NB) != 0; usleep(LOCK_POLL_MICROSECONDS)) {
        if (errno != EWOULDBLOCK)
            return false;
        int64_t now = others_progress(path);
        if (now != progress) {
            show_progress(progress = now, blob->size);
            give_up = clock_monotonic() + hub_client_settings(blob->client)->download_seconds;
        } else if (clock_monotonic() > give_up) {
            return false;
        }
    }
    return true;
}

bool hub_blob_download(const HubBlob *blob, Error *error) {
    const HubCache *cache = blob->cache;
    Path path, lock_path;
    if (!folder_create(cache->blobs.text, error) || !folder_create(cache->locks.text, error) ||
        !path_format(&path, error, "%s/%s", cache->blobs.text, blob->etag) ||
        !path_format(&lock_path, error, "%s/%s.lock", cache->locks.text, blob->etag))
        return false;
    int lock = open(lock_path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    bool locked = lock >= 0 && take_lock(blob, path.text, lock), exists;
    pulse_advance();
    bool whole = file_exists(path.text, &exists, error) && (exists || download(blob, path.text, locked, error));
    if (lock >= 0)
        close(lock);
    hub_blob_sweep(cache);
    return whole;
}

// huggingface_hub's partial files have other names. It would fail if one vanished, so they are left to it.
static bool sweep_partial(void *context, const char *folder, const char *name, Error *error) {
    (void)context;
    const char *suffix = name + strcspn(name, ".");
    Path blob, partial;
    bool whole;
    if ((!strcmp(suffix, PARTIAL_SUFFIX) || !fnmatch(PRIVATE_INFIX "*" PARTIAL_SUFFIX, suffix, 0)) &&
        path_format(&blob, error, "%s/%.*s", folder, (int)(suffix - name), name) &&
        path_format(&partial, error, "%s/%s", folder, name) && file_exists(blob.text, &whole, error) && whole)
        unlink(partial.text);
    return true; // the next sweep tries again
}

void hub_blob_sweep(const HubCache *cache) {
    folder_visit(cache->blobs.text, sweep_partial, NULL, &(Error){0});
}
