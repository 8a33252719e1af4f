// Expands a packed matrix into the compute type, for one product.
#include "runtime/device/cuda/device.cuh"

constexpr int THREADS = 256;

template <class P> static DEVICE int64_t first_of_pack() {
    return (int64_t(blockIdx.x) * THREADS + threadIdx.x) * P::SIZE;
}

static DEVICE float float_at(const void *floats, int64_t index) {
    return static_cast<const float *>(floats)[index];
}

// The product is rounded before the sum, as on the host.
static DEVICE float scale_of(const Nf4 &from, int64_t block) {
    if (!from.scale_book)
        return float_at(from.scales, block);
    float code = float_at(from.scale_book, static_cast<const uint8_t *>(from.scales)[block]);
    return __fmul_rn(code, float_at(from.group_scales, block / NF4_GROUP)) + float_at(from.scale_offset, 0);
}

// A pack lies within one block.
template <class P> static __global__ void expand_nf4(void *out, Nf4 from, int64_t count) {
    int64_t first = first_of_pack<P>();
    if (first >= count)
        return;
    float scale = scale_of(from, first / NF4_BLOCK);
    const uint8_t *pairs = from.codes + first / 2;
    typename P::Values values;
    for (int i = 0; i < P::SIZE; i++) {
        bool is_second = P::SIZE == 1 ? first % 2 : i % 2;
        values[i] = float_at(from.book, is_second ? pairs[i / 2] & 15 : pairs[i / 2] >> 4) * scale;
    }
    P::store(out, first, values);
}

template <class P> static __global__ void convert(void *out, const void *from, DType type, int64_t count) {
    int64_t index = first_of_pack<P>();
    if (index < count)
        with_single(type, [&](auto stored) { P::store(out, index, stored.load(from, index)); });
}

static void expand_part(const Launcher *on, void *out, const PackedMatrix *matrix, const PackedPart *part) {
    int64_t count = int64_t(part->rows) * matrix->columns;
    with_pack(on, matrix->columns, {out}, [&](auto pack) {
        using P = decltype(pack);
        if (storage_is_nf4(part->storage))
            launch(on, expand_nf4<P>, unsigned(divide_up(count / P::SIZE, THREADS)), THREADS, 0, out,
                   packed_nf4(matrix, part), count);
        else
            launch(on, convert<typename P::Single>, unsigned(divide_up(count, THREADS)), THREADS, 0, out, part->data,
                   DType(part->storage), count);
    });
}

Matmul launch_expand(const Launcher *on, const Matmul *op) {
    Matmul dense = *op;
    const PackedMatrix *matrix = op->packed_b;
    if (!matrix)
        return dense;
    char *out = static_cast<char *>(op->expanded);
    for (const PackedPart *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        expand_part(on, out, matrix, part);
        out += size_t(part->rows) * matrix->columns * dtype_size(on->dtype);
    }
    dense.b = op->expanded;
    dense.packed_b = nullptr;
    return dense;
}
