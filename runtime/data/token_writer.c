#include "runtime/data/token_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/buffer.h"
#include "runtime/common/base/files.h"
#include "runtime/common/base/pulse.h"
#include "runtime/data/token_format.h"

enum {
    FLUSH_BYTES = 1 << 20,
    SYNC_BYTES = 64 << 20, // keeps the last sync short, so that it is not taken for a stall
};

struct TokenWriter {
    Path path, temporary;
    int descriptor;
    int spill; // an unlinked file that holds the index until the records are complete, or -1 while it fits `index`
    Buffer records, index;
    uint64_t flushed, synced;
    TokenFileHeader header;
};

int count_targets(const int32_t *labels, int length) {
    if (!labels)
        return length ? length - 1 : 0;
    int targets = 0;
    for (int i = 1; i < length; i++)
        targets += labels[i] != LABEL_IGNORED;
    return targets;
}

static bool start(TokenWriter *writer, const char *path, Error *error) {
    if (!path_format(&writer->path, error, "%s", path) || !path_format(&writer->temporary, error, "%s.tmp", path))
        return false;
    writer->descriptor = open(writer->temporary.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (writer->descriptor < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", path);
    // The magic stays zero until the header is written again, last.
    buffer_append(&writer->records, &writer->header, sizeof writer->header);
    return !writer->records.failed || fail_memory(error);
}

TokenWriter *token_writer_create(const char *path, int vocabulary, Error *error) {
    TokenWriter *writer = calloc(1, sizeof *writer);
    if (!writer) {
        fail_memory(error);
        return NULL;
    }
    writer->descriptor = writer->spill = -1;
    writer->header = (TokenFileHeader){.version = TOKEN_FILE_VERSION, .id_bytes = vocabulary <= 1 << 16 ? 2 : 4};
    if (start(writer, path, error))
        return writer;
    token_writer_free(writer);
    return NULL;
}

static bool write_out(TokenWriter *writer, Buffer *bytes, Error *error) {
    if (!file_write(writer->descriptor, bytes->data, bytes->length, writer->path.text, error))
        return false;
    writer->flushed += bytes->length;
    buffer_clear(bytes);
    pulse_advance();
    if (writer->flushed - writer->synced < SYNC_BYTES)
        return true;
    writer->synced = writer->flushed;
    // Waits for the last stretch to reach the disk, and sends this one on its way.
    return sync_file_range(writer->descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) == 0 ||
           errno == ENOSYS || fail_errno(error, ERROR_IO, "cannot sync %s", writer->path.text);
}

static bool spill_index(TokenWriter *writer, Error *error) {
    if (writer->spill < 0) {
        Path name;
        if (!path_format(&name, error, "%s.index.tmp", writer->path.text))
            return false;
        writer->spill = open(name.text, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (writer->spill < 0)
            return fail_errno(error, ERROR_IO, "cannot create %s", name.text);
        unlink(name.text);
    }
    bool written = file_write(writer->spill, writer->index.data, writer->index.length, writer->path.text, error);
    buffer_clear(&writer->index);
    return written;
}

static LabelForm label_form(const int32_t *ids, const int32_t *labels, size_t length) {
    LabelForm form = LABELS_ARE_IDS;
    for (size_t i = 0; labels && i < length; i++) {
        if (labels[i] == LABEL_IGNORED)
            form = LABELS_MASKED;
        else if (labels[i] != ids[i])
            return LABELS_EXPLICIT;
    }
    return form;
}

static void append_record(Buffer *out, size_t id_bytes, const int32_t *ids, const int32_t *labels, size_t length) {
    LabelForm form = label_form(ids, labels, length);
    size_t label_bytes = form == LABELS_EXPLICIT ? 4 * length : form == LABELS_MASKED ? (length + 7) / 8 : 0;
    size_t size = 1 + length * id_bytes + label_bytes;
    if (!buffer_reserve(out, size))
        return;
    uint8_t *record = (uint8_t *)out->data + out->length;
    uint8_t *stored_ids = record + 1, *stored_labels = stored_ids + length * id_bytes;
    out->length += size;
    record[0] = (uint8_t)form;
    if (id_bytes == 4)
        memcpy(stored_ids, ids, 4 * length);
    else
        for (size_t i = 0; i < length; i++)
            memcpy(stored_ids + 2 * i, &(uint16_t){(uint16_t)ids[i]}, 2);
    if (form == LABELS_EXPLICIT) {
        memcpy(stored_labels, labels, label_bytes);
    } else if (form == LABELS_MASKED) {
        memset(stored_labels, 0, label_bytes);
        for (size_t i = 0; i < length; i++)
            stored_labels[i / 8] |= (uint8_t)((labels[i] != LABEL_IGNORED) << i % 8);
    }
}

bool token_writer_add(TokenWriter *writer, const TokenExample *example, Error *error) {
    TokenFileHeader *header = &writer->header;
    int length = example->length;
    int targets = example->class_index == NO_CLASS ? count_targets(example->labels, length) : 1;
    TokenIndexEntry entry = {writer->flushed + writer->records.length, length, targets, example->second,
                             example->class_index};
    buffer_append(&writer->index, &entry, sizeof entry);
    append_record(&writer->records, header->id_bytes, example->ids, example->labels, (size_t)length);
    if (writer->index.failed || writer->records.failed)
        return fail_memory(error);
    if (length > header->longest) {
        header->longest = length;
        header->longest_example = header->examples;
    }
    header->examples++;
    header->tokens += length;
    header->targets += entry.targets;
    return (writer->records.length < FLUSH_BYTES || write_out(writer, &writer->records, error)) &&
           (writer->index.length < FLUSH_BYTES || spill_index(writer, error));
}

TokenTotals token_writer_totals(const TokenWriter *writer) {
    const TokenFileHeader *header = &writer->header;
    return (TokenTotals){header->examples, header->tokens, header->targets, (int)header->longest,
                         header->longest_example};
}

static bool append_spilled_index(TokenWriter *writer, Error *error) {
    Buffer *piece = &writer->records;
    if (!buffer_reserve(piece, FLUSH_BYTES))
        return fail_memory(error);
    for (off_t offset = 0;;) {
        ssize_t size = pread(writer->spill, piece->data, FLUSH_BYTES, offset);
        if (size <= 0)
            return size == 0 || fail_errno(error, ERROR_IO, "cannot read back the index of %s", writer->path.text);
        offset += size;
        piece->length = (size_t)size;
        if (!write_out(writer, piece, error))
            return false;
    }
}

bool token_writer_finish(TokenWriter *writer, Error *error) {
    const char *path = writer->path.text;
    if (!write_out(writer, &writer->records, error))
        return false;
    writer->header.index_offset = writer->flushed;
    memcpy(writer->header.magic, TOKEN_FILE_MAGIC, sizeof writer->header.magic);
    if ((writer->spill >= 0 && !append_spilled_index(writer, error)) || !write_out(writer, &writer->index, error))
        return false;
    if (lseek(writer->descriptor, 0, SEEK_SET) != 0)
        return fail_errno(error, ERROR_IO, "cannot write %s", path);
    if (!file_write(writer->descriptor, &writer->header, sizeof writer->header, path, error))
        return false;
    int descriptor = writer->descriptor;
    writer->descriptor = -1;
    return file_finish(descriptor, path, error) && file_publish(writer->temporary.text, path, error);
}

void token_writer_free(TokenWriter *writer) {
    if (!writer)
        return;
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    if (writer->spill >= 0)
        close(writer->spill);
    unlink(writer->temporary.text);
    buffer_free(&writer->records);
    buffer_free(&writer->index);
    free(writer);
}
