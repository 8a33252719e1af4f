// The records are those of PKWARE's APPNOTE.TXT, section 4.3.
#include "runtime/model/weights/zip_directory.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"

enum { END_BYTES = 22, LOCATOR_BYTES = 20, MAX_COMMENT_BYTES = 0xffff, ZIP64_FIELD = 1, ENCRYPTED_FLAG = 1 };

static bool damaged(Error *error) {
    return fail(error, ERROR_BAD_MODEL, "its zip directory is damaged, or the file is cut short");
}

static ByteCursor seek(ByteCursor file, uint64_t offset) {
    byte_cursor_take(&file, offset);
    return file;
}

// Checks a record's signature, and passes over its first `skipped` bytes.
static bool enter(ByteCursor *cursor, const char signature[4], size_t skipped) {
    const char *start = byte_cursor_take(cursor, skipped);
    return start && memcmp(start, signature, 4) == 0;
}

static bool find_directory(ByteCursor file, ByteCursor *directory, uint64_t *count) {
    int64_t last = (file.end - file.at) - END_BYTES, end = last;
    while (end >= 0 && memcmp(file.at + end, "PK\5\6", 4) != 0)
        if (last - --end > MAX_COMMENT_BYTES)
            return false;
    ByteCursor record = seek(file, (uint64_t)end), locator = seek(file, (uint64_t)(end - LOCATOR_BYTES));
    bool wide = enter(&locator, "PK\6\7", 8);
    if (wide)
        record = seek(file, byte_cursor_number(&locator, 8));
    if (!(wide ? enter(&record, "PK\6\6", 32) : enter(&record, "PK\5\6", 10)))
        return false;
    *count = byte_cursor_number(&record, wide ? 8 : 2);
    byte_cursor_take(&record, wide ? 8 : 4); // the directory's size
    *directory = seek(file, byte_cursor_number(&record, wide ? 8 : 4));
    return !record.overrun;
}

// Numbers that 32 bits cannot hold follow in an extra field, in this order.
static bool widen(ByteCursor extra, uint64_t *const numbers[3]) {
    ByteCursor field;
    uint64_t kind;
    do {
        kind = byte_cursor_number(&extra, 2);
        field = byte_cursor_part(&extra, byte_cursor_number(&extra, 2));
    } while (kind != ZIP64_FIELD && !extra.overrun);
    for (int i = 0; i < 3; i++)
        if (*numbers[i] == UINT32_MAX) {
            *numbers[i] = byte_cursor_number(&field, 8);
            if (field.overrun)
                return false;
        }
    return true;
}

// The contents follow the member's own header, whose extra field torch.save pads to align them.
static bool find_contents(ByteCursor header, uint64_t size, ZipMember *member) {
    if (!enter(&header, "PK\3\4", 26))
        return false;
    uint64_t name_bytes = byte_cursor_number(&header, 2), extra_bytes = byte_cursor_number(&header, 2);
    const char *name = byte_cursor_take(&header, name_bytes + extra_bytes);
    member->contents = byte_cursor_part(&header, size);
    return name && !header.overrun && name_bytes == (uint64_t)(member->name.end - member->name.at) &&
           memcmp(name, member->name.at, name_bytes) == 0;
}

static bool read_member(ByteCursor file, ByteCursor *entry, ZipMember *member, Error *error) {
    if (!enter(entry, "PK\1\2", 8))
        return damaged(error);
    uint64_t flags = byte_cursor_number(entry, 2), method = byte_cursor_number(entry, 2);
    byte_cursor_take(entry, 8); // the time, and a CRC that torch.save may leave out and torch.load never checks
    uint64_t packed_size = byte_cursor_number(entry, 4), size = byte_cursor_number(entry, 4);
    uint64_t name_bytes = byte_cursor_number(entry, 2), extra_bytes = byte_cursor_number(entry, 2);
    uint64_t comment_bytes = byte_cursor_number(entry, 2);
    byte_cursor_take(entry, 8); // the disk and the attributes
    uint64_t offset = byte_cursor_number(entry, 4);
    member->name = byte_cursor_part(entry, name_bytes);
    ByteCursor extra = byte_cursor_part(entry, extra_bytes);
    if (!byte_cursor_take(entry, comment_bytes) || !widen(extra, (uint64_t *const[]){&size, &packed_size, &offset}))
        return damaged(error);
    if (method != 0 || flags & ENCRYPTED_FLAG)
        return fail(error, ERROR_BAD_MODEL,
                    "its member %.*s is compressed or encrypted, which torch.save never does; use the file as it was "
                    "before it was zipped",
                    (int)min_i64((int64_t)name_bytes, 200), member->name.at);
    return (size == packed_size && find_contents(seek(file, offset), size, member)) || damaged(error);
}

bool zip_directory_visit(ByteCursor file, ZipVisitor *visit, void *context, Error *error) {
    ByteCursor directory;
    uint64_t count;
    if (!find_directory(file, &directory, &count))
        return damaged(error);
    for (ZipMember member; count > 0; count--)
        if (!read_member(file, &directory, &member, error) || !visit(context, member, error))
            return false;
    return true;
}
