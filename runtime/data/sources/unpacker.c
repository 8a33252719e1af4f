// libarchive reads zstd, xz, bzip2 and zip, and passes anything else through. gzip is left to zlib, because libarchive
// checks neither a gzip member's CRC nor its length, and so gives damaged text as sound.
#include "runtime/data/sources/unpacker.h"

#include <archive.h>
#include <archive_entry.h>
#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/data/sources/foreign.h"

static const char TRAILING_BYTES[] = "bytes follow the end of its compressed data";

struct Unpacker {
    const DatasetFile *file;
    int64_t offset, unpacked_bytes;
    int read_errno; // kept here, since libarchive may pass over a failed read or call it truncation
    char file_block[1 << 16];

    struct archive *archive;
    char *member;
    const unsigned char *pending; // from libarchive, and not yet used
    size_t pending_bytes;
    bool ended; // whether libarchive has no more

    bool is_plain, is_gzip, between_members;
    z_stream gzip;
};

size_t unpacked_name_length(const char *name) {
    static const char *const ENDINGS[] = {".gz", ".zst", ".zstd", ".xz", ".bz2", ".zip"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(ENDINGS); i++)
        if (strcasecmp(dot, ENDINGS[i]) == 0)
            return (size_t)(dot - name);
    return strlen(name);
}

// The file, for libarchive

static la_ssize_t read_file(struct archive *archive, void *context, const void **block) {
    (void)archive;
    Unpacker *unpacker = context;
    *block = unpacker->file_block;
    ssize_t size =
        pread(unpacker->file->descriptor, unpacker->file_block, sizeof unpacker->file_block, unpacker->offset);
    if (size < 0)
        unpacker->read_errno = errno;
    else
        unpacker->offset += size;
    pulse_advance();
    return size;
}

static la_int64_t seek_file(struct archive *archive, void *context, la_int64_t distance, int whence) {
    (void)archive;
    Unpacker *unpacker = context;
    int64_t offset = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? unpacker->offset : unpacker->file->bytes;
    if (__builtin_add_overflow(offset, distance, &offset) || offset < 0 || offset > unpacker->file->bytes)
        return ARCHIVE_FATAL;
    return unpacker->offset = offset;
}

static bool refuse(const char *cause, Error *error) {
    return fail(error, ERROR_BAD_DATASET, "it cannot be unpacked, and may be damaged or cut short (%.*s)",
                (int)strcspn(cause, "\n"), cause);
}

// Even a warning is a failure: a zip's wrong CRC is one.
static bool check(const Unpacker *unpacker, int status, Error *error) {
    if (unpacker->read_errno) {
        errno = unpacker->read_errno;
        return fail_errno(error, ERROR_IO, "cannot read %s", unpacker->file->name);
    }
    if (status == ARCHIVE_OK || status == ARCHIVE_EOF)
        return true;
    if (archive_errno(unpacker->archive) == ENOMEM || errno == ENOMEM)
        return fail_memory(error);
    const char *cause = archive_error_string(unpacker->archive);
    return refuse(cause ? cause : "no cause is known", error);
}

// Only ARCHIVE_OK promises that a filter is built in. With a warning, libarchive would run a program for it.
static bool start_archive(Unpacker *unpacker, Error *error) {
    static int (*const SUPPORT[])(struct archive *) = {
        archive_read_support_filter_zstd,         archive_read_support_filter_xz,  archive_read_support_filter_bzip2,
        archive_read_support_format_zip_seekable, archive_read_support_format_raw, archive_read_support_format_empty};
    archive_read_free(unpacker->archive);
    unpacker->offset = 0;
    errno = 0;
    struct archive *archive = unpacker->archive = archive_read_new();
    if (!archive)
        return fail_memory(error);
    for (size_t i = 0; i < COUNT_OF(SUPPORT); i++)
        if (!check(unpacker, SUPPORT[i](archive), error))
            return false;
    return check(unpacker, archive_read_set_seek_callback(archive, seek_file), error) &&
           check(unpacker, archive_read_open(archive, unpacker, NULL, read_file, NULL), error);
}

// Entries

// What people's zip archives hold beside their data: folders, and what macOS and Windows keep in those.
static bool is_data(struct archive_entry *entry, const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return archive_entry_filetype(entry) == AE_IFREG && name[0] != '.' && !strstr(path, "__MACOSX/") &&
           strcasecmp(name, "Thumbs.db") != 0 && strcasecmp(name, "desktop.ini") != 0;
}

// Moves to the next data file and gives its path, or sets `ended`. Content that is no archive is one such file.
static bool next_entry(Unpacker *unpacker, const char **path, Error *error) {
    struct archive_entry *entry;
    do {
        int status = archive_read_next_header(unpacker->archive, &entry);
        if (!check(unpacker, status, error))
            return false;
        if ((unpacker->ended = status == ARCHIVE_EOF))
            return true;
        *path = archive_entry_pathname(entry) ? archive_entry_pathname(entry) : "";
    } while (!is_data(entry, *path));
    return true;
}

static bool is_zip(const Unpacker *unpacker) {
    return archive_format(unpacker->archive) == ARCHIVE_FORMAT_ZIP;
}

static bool is_compressed(const Unpacker *unpacker) {
    return archive_filter_count(unpacker->archive) > 1; // the file itself is one
}

// Goes from the first data file, at `path`, to the end.
static bool check_only_member(Unpacker *unpacker, const char *path, Error *error) {
    enum { ENOUGH = 500 };
    Buffer names = {0};
    int64_t count = 0;
    bool read = true;
    for (; read && !unpacker->ended; count++) {
        if (names.length < ENOUGH)
            buffer_printf(&names, "%s\"%.100s\"", count ? ", " : "", path);
        read = foreign_member_check(unpacker->file->name, path, error) && next_entry(unpacker, &path, error);
    }
    if (read && count == 0)
        error_set(error, ERROR_BAD_DATASET, "the archive holds no data file");
    else if (read && count > 1)
        error_set(error, ERROR_BAD_DATASET, "the archive holds %lld files (%s%s); unzip it and name one, or join them",
                  (long long)count, buffer_text(&names), names.length < ENOUGH ? "" : ", ...");
    buffer_free(&names);
    return read && count == 1;
}

static bool find_content(Unpacker *unpacker, Error *error) {
    const char *path = "";
    if (!start_archive(unpacker, error) || !next_entry(unpacker, &path, error))
        return false;
    if (!is_zip(unpacker))
        return true;
    return check_only_member(unpacker, path, error) && start_archive(unpacker, error) &&
           next_entry(unpacker, &path, error) && ((unpacker->member = strdup(path)) || fail_memory(error));
}

// libarchive converts entries' names to the thread's locale, and fails on those that do not fit it.
static bool find_content_in_utf8(Unpacker *unpacker, Error *error) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), before = uselocale(utf8);
    bool found = find_content(unpacker, error);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    return found;
}

// Content

// Leaves some bytes pending, unless they have ended.
static bool fetch(Unpacker *unpacker, Error *error) {
    while (!unpacker->pending_bytes && !unpacker->ended) {
        const void *block = NULL;
        size_t size = 0;
        errno = 0;
        int status = archive_read_data_block(unpacker->archive, &block, &size, &(la_int64_t){0});
        if (!check(unpacker, status, error))
            return false;
        unpacker->pending = block;
        unpacker->pending_bytes = size;
        unpacker->ended = status == ARCHIVE_EOF;
    }
    // libarchive takes a later bzip2 stream whose start is damaged for the end.
    bool stopped_early = unpacker->ended && is_compressed(unpacker) &&
                         archive_filter_bytes(unpacker->archive, -1) < unpacker->file->bytes;
    return !stopped_early || refuse(TRAILING_BYTES, error);
}

static void use_pending(Unpacker *unpacker, size_t size) {
    unpacker->pending += size;
    unpacker->pending_bytes -= size;
}

// Members may follow one another, and zeros or white space may pad them.
static bool inflate_pending(Unpacker *unpacker, Buffer *content, size_t room, Error *error) {
    if (unpacker->between_members && unpacker->pending[0] != 0x1f) {
        bool pads = unpacker->pending[0] == 0 || isspace(unpacker->pending[0]);
        use_pending(unpacker, 1);
        return pads || refuse(TRAILING_BYTES, error);
    }
    z_stream *gzip = &unpacker->gzip;
    gzip->next_in = unpacker->pending;
    gzip->avail_in = (unsigned)unpacker->pending_bytes;
    gzip->next_out = (unsigned char *)content->data + content->length;
    gzip->avail_out = (unsigned)room;
    int status = inflate(gzip, Z_NO_FLUSH);
    use_pending(unpacker, unpacker->pending_bytes - gzip->avail_in);
    content->length += room - gzip->avail_out;
    content->data[content->length] = '\0';
    if ((unpacker->between_members = status == Z_STREAM_END))
        status = inflateReset(gzip);
    if (status == Z_MEM_ERROR)
        return fail_memory(error);
    return status == Z_OK || refuse(gzip->msg ? gzip->msg : "not gzip data", error);
}

// Each of these appends up to `room` bytes, and sets `done` when there are no more.

static bool read_packed(Unpacker *unpacker, Buffer *content, size_t room, bool *done, Error *error) {
    if (!fetch(unpacker, error))
        return false;
    if ((*done = !unpacker->pending_bytes))
        return !unpacker->is_gzip || unpacker->between_members || refuse("the gzip data ends too soon", error);
    if (unpacker->is_gzip)
        return inflate_pending(unpacker, content, room, error);
    size_t size = room < unpacker->pending_bytes ? room : unpacker->pending_bytes;
    buffer_append(content, unpacker->pending, size);
    use_pending(unpacker, size);
    return true;
}

// Saves the copy that passing through libarchive takes.
static bool read_plain(Unpacker *unpacker, Buffer *content, size_t room, bool *done, Error *error) {
    ssize_t size = pread(unpacker->file->descriptor, content->data + content->length, room, unpacker->offset);
    if (size < 0)
        return fail_errno(error, ERROR_IO, "cannot read %s", unpacker->file->name);
    unpacker->offset += size;
    content->length += (size_t)size;
    content->data[content->length] = '\0';
    *done = size == 0;
    return true;
}

bool unpacker_fill(Unpacker *unpacker, Buffer *content, size_t length, Error *error) {
    if (!buffer_reserve(content, length - content->length))
        return fail_memory(error);
    if (unpacker->unpacked_bytes > max_unpacked_bytes(unpacker->file))
        return fail(error, ERROR_BAD_DATASET, "it unpacks to more than the limit of %d times its size", MAX_EXPANSION);
    unpacker->unpacked_bytes += (int64_t)(length - content->length);
    for (bool done = false; !done && content->length < length;) {
        if (!(unpacker->is_plain ? read_plain : read_packed)(unpacker, content, length - content->length, &done, error))
            return false;
        pulse_set_progress(min_i64(unpacker->offset, unpacker->file->bytes), unpacker->file->bytes, "bytes");
    }
    return true;
}

static bool choose_reading(Unpacker *unpacker, Error *error) {
    enum { WITH_GZIP_HEADER = 16 };
    if (unpacker->pending_bytes >= 2 && memcmp(unpacker->pending, "\x1f\x8b", 2) == 0) {
        unpacker->is_gzip = inflateInit2(&unpacker->gzip, MAX_WBITS + WITH_GZIP_HEADER) == Z_OK;
        return unpacker->is_gzip || fail_memory(error);
    }
    if ((unpacker->is_plain = !is_zip(unpacker) && !is_compressed(unpacker)))
        unpacker->offset = 0;
    return true;
}

Unpacker *unpacker_open(const DatasetFile *file, Error *error) {
    Unpacker *unpacker = calloc(1, sizeof *unpacker);
    if (!unpacker) {
        fail_memory(error);
        return NULL;
    }
    unpacker->file = file;
    if (find_content_in_utf8(unpacker, error) && fetch(unpacker, error) && choose_reading(unpacker, error))
        return unpacker;
    if (error->code == ERROR_BAD_DATASET)
        error_wrap(error, ERROR_BAD_DATASET, "%s", file->name);
    unpacker_close(unpacker);
    return NULL;
}

void unpacker_close(Unpacker *unpacker) {
    if (!unpacker)
        return;
    if (unpacker->is_gzip)
        inflateEnd(&unpacker->gzip);
    archive_read_free(unpacker->archive);
    free(unpacker->member);
    free(unpacker);
}

const char *unpacker_member(const Unpacker *unpacker) {
    return unpacker->member;
}
