#include "runtime/common/base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#include "runtime/common/base/pulse.h"

void hasher_start(Hasher *hasher) {
    XXH3_INITSTATE(&hasher->state);
    XXH3_128bits_reset(&hasher->state);
}

void hasher_add(Hasher *hasher, const void *bytes, size_t size) {
    const size_t piece = 1 << 20;
    for (size_t done = 0; done < size; done += piece) {
        XXH3_128bits_update(&hasher->state, (const char *)bytes + done, size - done < piece ? size - done : piece);
        pulse_advance();
    }
}

Digest hasher_digest(const Hasher *hasher) {
    XXH128_hash_t hash = XXH3_128bits_digest(&hasher->state);
    Digest digest;
    snprintf(digest.hex, sizeof digest.hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return digest;
}

Digest hash_bytes(const void *bytes, size_t size) {
    Hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, bytes, size);
    return hasher_digest(&hasher);
}

uint32_t checksum_add(uint32_t checksum, const void *bytes, size_t size) {
    pulse_advance();
    return (uint32_t)crc32_z(checksum, bytes, size);
}

uint32_t checksum_share(uint32_t of_piece, int64_t bytes_after_piece) {
    return (uint32_t)crc32_combine(of_piece, 0, bytes_after_piece);
}

Digest checksum_digest(uint32_t checksum) {
    Digest digest;
    snprintf(digest.hex, sizeof digest.hex, "%08" PRIx32, checksum);
    return digest;
}

typedef enum { DIGEST_XXH3, DIGEST_CRC32 } DigestKind;

static bool digest_open_file(int descriptor, const char *path, DigestKind kind, ErrorCode code, Digest *digest,
                             Error *error) {
    Hasher hasher;
    uint32_t checksum = 0;
    hasher_start(&hasher);
    char piece[1 << 16];
    ssize_t size;
    for (off_t offset = 0; (size = pread(descriptor, piece, sizeof piece, offset)) != 0;
         offset += size > 0 ? size : 0) {
        if (size < 0 && errno != EINTR)
            return fail_errno(error, code, "cannot read %s", path);
        if (size > 0 && kind == DIGEST_CRC32)
            checksum = checksum_add(checksum, piece, (size_t)size);
        else if (size > 0)
            hasher_add(&hasher, piece, (size_t)size);
    }
    *digest = kind == DIGEST_CRC32 ? checksum_digest(checksum) : hasher_digest(&hasher);
    return true;
}

static bool digest_file(const char *path, DigestKind kind, ErrorCode code, Digest *digest, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_errno(error, code, "cannot open %s", path);
    bool read = digest_open_file(descriptor, path, kind, code, digest, error);
    close(descriptor);
    return read;
}

bool hash_open_file(int descriptor, const char *path, ErrorCode code, Digest *digest, Error *error) {
    return digest_open_file(descriptor, path, DIGEST_XXH3, code, digest, error);
}

bool hash_file(const char *path, ErrorCode code, Digest *digest, Error *error) {
    return digest_file(path, DIGEST_XXH3, code, digest, error);
}

bool checksum_file(const char *path, ErrorCode code, Digest *digest, Error *error) {
    return digest_file(path, DIGEST_CRC32, code, digest, error);
}
