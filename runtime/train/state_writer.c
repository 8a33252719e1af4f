#include "runtime/train/state_writer.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/hash.h"
#include "runtime/common/base/pulse.h"

enum { CHUNK_BYTES = STAGING_FLOATS * sizeof(float) };

int64_t state_copy_bytes(const Layout *layout) {
    return STATE_ARRAYS * layout->shard_count * (int64_t)sizeof(float);
}

static bool compare_replicas(const Team *team, const Engine *engine, int64_t step, Error *error) {
    const Layout *layout = &engine->network->layout;
    if (team->group->world == 1 || layout_is_sharded(layout))
        return true;
    Hasher hasher;
    hasher_start(&hasher);
    int64_t bytes = layout->trainable_count * (int64_t)dtype_size(layout->dtype);
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        piece = min_i64(CHUNK_BYTES, bytes - done);
        const void *values = team_view(team, engine->weights.trainable + done, (size_t)piece, error);
        if (!values)
            return false;
        hasher_add(&hasher, values, (size_t)piece);
    }
    Digest digest = hasher_digest(&hasher);
    digest.hex[13] = '\0'; // 52 bits, which a double holds
    double checksums[MAX_RANKS];
    if (!team_gather(team, (double)strtoll(digest.hex, NULL, 16), checksums, error))
        return false;
    for (int rank = 1; rank < team->group->world; rank++)
        if (checksums[rank] != checksums[0])
            return fail(error, ERROR_REPLICA_MISMATCH,
                        "after step %lld the weights of rank %d differ from those of rank 0, so they were not saved; "
                        "memory or the link between devices may be faulty",
                        (long long)step, rank);
    return true;
}

// Lays the file out with arrays first .. last, and lists this rank's pieces of it.
static bool plan_file(StateFile *file, const Optimizer *optimizer, StateArray first, StateArray last, Error *error) {
    const Layout *layout = &optimizer->engine->network->layout;
    size_t most = (size_t)STATE_ARRAYS * layout->tensor_count;
    TensorEntry *entries = calloc(most, sizeof *entries);
    if (!entries || !(file->pieces = calloc(most, sizeof *file->pieces))) {
        free(entries);
        return fail_memory(error);
    }
    const int64_t size = sizeof(float);
    int count = 0;
    for (StateArray array = first; array <= last; array++)
        for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++) {
            if (!tensor->trainable)
                continue;
            OwnedPart part = optimizer_owned_part(optimizer, tensor, array);
            if (part.count > 0)
                file->pieces[file->piece_count++] =
                    (FilePiece){file->bytes + part.first * size, part.count * size, (const char *)part.values};
            entries[count++] = state_entry(layout, tensor, array);
            file->bytes += tensor_elements(tensor) * size;
        }
    tensor_header_print(&file->header, entries, count);
    free(entries);
    file->bytes += (int64_t)file->header.length;
    for (int i = 0; i < file->piece_count; i++)
        file->pieces[i].offset += (int64_t)file->header.length;
    return !file->header.failed || fail_memory(error);
}

// Turns the pieces' addresses into those of their copies.
static bool copy_pieces(StateWriter *writer, char *copy, Error *error) {
    Backend *backend = writer->team->backend;
    collectives_join(writer->team->group);
    for (StateFile *file = writer->files; file < writer->files + STATE_FILES; file++)
        for (FilePiece *piece = file->pieces; piece < file->pieces + file->piece_count; piece++) {
            if (!backend->ops->download(backend, copy, piece->values, (size_t)piece->bytes, error))
                return false;
            piece->values = copy;
            copy += piece->bytes;
            pulse_advance();
        }
    return true;
}

static bool write_piece(StateWriter *writer, StateFile *file, TensorWriter *out, FilePiece piece, bool on_host,
                        Error *error) {
    uint32_t checksum = 0;
    if (!tensor_writer_seek(out, piece.offset, error))
        return false;
    for (int64_t done = 0; done < piece.bytes; done += CHUNK_BYTES) {
        size_t bytes = (size_t)min_i64(CHUNK_BYTES, piece.bytes - done);
        const void *values = on_host ? piece.values + done : team_view(writer->team, piece.values + done, bytes, error);
        if (writer->is_abandoned)
            return fail(error, ERROR_INTERNAL, "the save was given up");
        if (!values || !tensor_writer_add(out, values, bytes, error))
            return false;
        checksum = checksum_add(checksum, values, bytes);
    }
    file->checksum ^= checksum_share(checksum, file->bytes - piece.offset - piece.bytes);
    return true;
}

static bool write_file(StateWriter *writer, StateFile *file, Error *error) {
    TensorWriter out;
    FilePiece header = {0, (int64_t)file->header.length, file->header.data};
    bool written = tensor_writer_open_shared(&out, file->path.text, file->bytes, error) &&
                   (!team_is_first(writer->team) || write_piece(writer, file, &out, header, true, error));
    for (int i = 0; written && i < file->piece_count; i++) {
        if (!writer->is_copied)
            pulse_set_progress(i, file->piece_count, "tensors");
        written = write_piece(writer, file, &out, file->pieces[i], writer->is_copied, error);
    }
    if (written)
        return tensor_writer_finish(&out, error);
    tensor_writer_abandon(&out);
    return false;
}

bool state_writer_open(StateWriter *writer, const Team *team, const Optimizer *optimizer, int64_t step, char *copy,
                       Error *error) {
    StateFile *moments = &writer->files[OF_MOMENTS];
    writer->team = team;
    writer->is_copied = copy;
    // Ranks meet, so that none writes before the first has cleared the way.
    return compare_replicas(team, optimizer->engine, step, error) &&
           plan_file(&writer->files[OF_WEIGHTS], optimizer, STATE_MASTER, STATE_MASTER, error) &&
           (!moments->path.text[0] || plan_file(moments, optimizer, STATE_FIRST_MOMENT, STATE_SECOND_MOMENT, error)) &&
           (!copy || copy_pieces(writer, copy, error)) && team_meet(team, error);
}

bool state_writer_write(StateWriter *writer, Error *error) {
    for (StateFile *file = writer->files; file < writer->files + STATE_FILES; file++)
        if (file->path.text[0] && !write_file(writer, file, error))
            return false;
    return true;
}

void state_writer_close(StateWriter *writer) {
    for (StateFile *file = writer->files; file < writer->files + STATE_FILES; file++) {
        buffer_free(&file->header);
        free(file->pieces);
    }
    *writer = (StateWriter){0};
}
