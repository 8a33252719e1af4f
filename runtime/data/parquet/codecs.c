#include "runtime/data/parquet/codecs.h"

#include <errno.h>
#include <lz4.h>
#include <snappy-c.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "runtime/data/parquet/file.h"

static bool from_snappy(const char *packed, size_t packed_size, char *bytes, size_t size) {
    size_t made = size;
    return snappy_uncompress(packed, packed_size, bytes, &made) == SNAPPY_OK && made == size;
}

// Members may follow one another.
static bool from_gzip(const char *packed, size_t packed_size, char *bytes, size_t size) {
    enum { WITH_ANY_HEADER = 32 };
    z_stream gzip = {.next_in = (const Bytef *)packed,
                     .avail_in = (uInt)packed_size,
                     .next_out = (Bytef *)bytes,
                     .avail_out = (uInt)size};
    int status = inflateInit2(&gzip, MAX_WBITS + WITH_ANY_HEADER);
    while (status == Z_OK && (status = inflate(&gzip, Z_FINISH)) == Z_STREAM_END && gzip.avail_out)
        status = inflateReset(&gzip);
    inflateEnd(&gzip);
    return status == Z_STREAM_END;
}

static bool from_zstd(const char *packed, size_t packed_size, char *bytes, size_t size) {
    return ZSTD_decompress(bytes, size, packed, packed_size) == size;
}

static bool from_lz4(const char *packed, size_t packed_size, char *bytes, size_t size) {
    return LZ4_decompress_safe(packed, bytes, (int)packed_size, (int)size) == (int)size;
}

// By the format's numbers.
static const struct {
    const char *name;
    bool (*decompress)(const char *packed, size_t packed_size, char *bytes, size_t size);
} CODECS[] = {
    {"none", NULL},   {"Snappy", from_snappy}, {"gzip", from_gzip},      {"LZO", NULL},
    {"Brotli", NULL}, {"Hadoop's LZ4", NULL},  {"Zstandard", from_zstd}, {"LZ4", from_lz4},
};

bool parquet_codec_check(int64_t codec, Error *error) {
    bool is_known = (uint64_t)codec < COUNT_OF(CODECS);
    return codec == CODEC_NONE || (is_known && CODECS[codec].decompress) ||
           fail(error, ERROR_BAD_DATASET,
                "it is compressed with %s, which is not read; save it with Snappy or Zstandard",
                is_known ? CODECS[codec].name : "an unknown codec");
}

bool parquet_decompress(int64_t codec, const char *packed, size_t packed_size, char *bytes, size_t size, Error *error) {
    errno = 0; // not every library tells lack of memory from bad data
    if (CODECS[codec].decompress(packed, packed_size, bytes, size))
        return true;
    return errno == ENOMEM ? fail_memory(error) : fail_damaged(error, "a page does not decompress");
}
