#include "runtime/common/base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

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

bool hash_open_file(int descriptor, const char *path, ErrorCode code, Digest *digest, Error *error) {
    Hasher hasher;
    hasher_start(&hasher);
    char piece[1 << 16];
    for (off_t offset = 0;;) {
        ssize_t size = pread(descriptor, piece, sizeof piece, offset);
        if (size == 0)
            break;
        if (size < 0 && errno != EINTR)
            return fail_errno(error, code, "cannot read %s", path);
        if (size > 0) {
            hasher_add(&hasher, piece, (size_t)size);
            offset += size;
        }
    }
    *digest = hasher_digest(&hasher);
    return true;
}

bool hash_file(const char *path, ErrorCode code, Digest *digest, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_errno(error, code, "cannot open %s", path);
    bool hashed = hash_open_file(descriptor, path, code, digest, error);
    close(descriptor);
    return hashed;
}
