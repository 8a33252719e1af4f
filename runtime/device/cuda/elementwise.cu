// Operations in which each thread takes one pack and needs no other thread.
#include "runtime/device/cuda/activation.cuh"

constexpr int THREADS = 256;

// This thread's pack of a matrix. The last block has threads whose row is past the end.
struct Place {
    int row, column;
    int64_t index;
};

template <class P> static DEVICE Place place_in_rows_of(int width) {
    uint64_t pack = uint64_t(blockIdx.x) * THREADS + threadIdx.x, packs = unsigned(width) / P::SIZE;
    return {int(pack / packs), int(pack % packs) * P::SIZE, int64_t(pack) * P::SIZE};
}

template <class P, class Kernel, class... Arguments>
static void launch_over(const Launcher *on, P, int64_t elements, Kernel kernel, Arguments... arguments) {
    if (elements > 0)
        launch(on, kernel, unsigned(divide_up(elements / P::SIZE, THREADS)), THREADS, 0, arguments...);
}

template <int N> static DEVICE Floats<N> operator+(Floats<N> a, const Floats<N> &b) {
    for (int i = 0; i < N; i++)
        a[i] += b[i];
    return a;
}

template <int N> static DEVICE Floats<N> operator*(Floats<N> a, const Floats<N> &b) {
    for (int i = 0; i < N; i++)
        a[i] *= b[i];
    return a;
}

// Columns

template <class P> static __global__ void copy_columns(CopyColumns op) {
    Place at = place_in_rows_of<P>(op.runs * op.width);
    if (at.row >= op.rows)
        return;
    int run = at.column / op.width, column = at.column % op.width;
    int64_t to = int64_t(at.row) * op.to_stride + run * op.to_step + column;
    float scale = op.factor ? op.scale * P::Single::load(op.factor, 0)[0] : op.scale;
    auto values = P::load(op.from, int64_t(at.row) * op.from_stride + run * op.from_step + column);
    for (int i = 0; i < P::SIZE; i++)
        values[i] *= scale;
    P::store(op.to, to, op.accumulate ? values + P::load(op.to, to) : values);
}

void launch_copy_columns(const Launcher *on, const CopyColumns *op) {
    int sizes = op->width | op->to_stride | op->to_step | op->from_stride | op->from_step;
    with_pack(on, sizes, {op->to, op->from}, [&](auto pack) {
        launch_over(on, pack, int64_t(op->rows) * op->runs * op->width, copy_columns<decltype(pack)>, *op);
    });
}

// Rows of tables

template <class P> static __global__ void gather(Gather op) {
    Place at = place_in_rows_of<P>(op.width);
    if (at.row >= op.rows)
        return;
    auto values = P::load(op.table, int64_t(op.indices[at.row]) * (op.width + op.table_gap) + at.column);
    if (op.extra_table)
        values = values + P::load(op.extra_table, int64_t(op.extra_indices[at.row]) * op.width + at.column);
    P::store(op.out, at.index, values);
}

void launch_gather(const Launcher *on, const Gather *op) {
    with_pack(on, op->width | op->table_gap, {op->out, op->table, op->extra_table},
              [&](auto pack) { launch_over(on, pack, int64_t(op->rows) * op->width, gather<decltype(pack)>, *op); });
}

template <class P> static __global__ void scatter(Scatter op) {
    RowGroups groups = op.groups;
    Place at = place_in_rows_of<P>(op.width);
    if (at.row >= groups.count)
        return;
    int64_t target = int64_t(groups.keys[at.row]) * (op.width + op.table_gap) + at.column;
    auto total = op.is_weight_grad ? P::OfFloats::load(op.table, target) : typename P::Values{};
    int end = groups.starts[at.row + 1];
    // A common token has hundreds of rows, so several loads must be under way at once.
#pragma unroll 8
    for (int entry = groups.starts[at.row]; entry < end; entry++)
        total = total + P::load(op.in, int64_t(groups.rows[entry]) * op.width + at.column);
    if (op.is_weight_grad)
        P::OfFloats::store(op.table, target, total);
    else
        P::store(op.table, target, total);
}

void launch_scatter(const Launcher *on, const Scatter *op) {
    with_pack(on, op->width | op->table_gap, {op->table, op->in}, [&](auto pack) {
        launch_over(on, pack, int64_t(op->groups.count) * op->width, scatter<decltype(pack)>, *op);
    });
}

// Rotary positions

// The threads cover the first of each pair, in each query and key head.
template <class P> static __global__ void rope(Rope op) {
    int size = op.heads.size, half = op.rotated / 2, heads = op.heads.query + op.heads.key_value;
    Place at = place_in_rows_of<P>(heads * half);
    if (at.row >= op.rows)
        return;
    int head = at.column / half, column = at.column % half;
    int64_t index = (int64_t(at.row) * (heads + op.heads.key_value) + head) * size + column;
    int64_t angle = int64_t(op.positions[at.row]) * op.rotated + column;
    auto cosines = P::OfFloats::load(op.angles, angle), sines = P::OfFloats::load(op.angles, angle + half);
    auto low = P::load(op.qkv, index), high = P::load(op.qkv, index + half);
    for (int i = 0; i < P::SIZE; i++) {
        float sine = op.inverse ? -sines[i] : sines[i], x = low[i], y = high[i];
        low[i] = x * cosines[i] - y * sine;
        high[i] = y * cosines[i] + x * sine;
    }
    P::store(op.qkv, index, low);
    P::store(op.qkv, index + half, high);
}

void launch_rope(const Launcher *on, const Rope *op) {
    int half = op->rotated / 2;
    int64_t pairs = int64_t(op->rows) * (op->heads.query + op->heads.key_value) * half;
    with_pack(on, op->heads.size | half, {op->qkv, op->angles},
              [&](auto pack) { launch_over(on, pack, pairs, rope<decltype(pack)>, *op); });
}

// Dropout

template <class P> static __global__ void apply_dropout(ApplyDropout op) {
    Place at = place_in_rows_of<P>(op.width);
    if (at.row >= op.rows)
        return;
    auto values = dropped(P::load(op.in, at.index), op.dropout, at.row, at.column);
    P::store(op.out, at.index, op.accumulate ? values + P::load(op.out, at.index) : values);
}

void launch_dropout(const Launcher *on, const ApplyDropout *op) {
    with_pack(on, op->width, {op->out, op->in}, [&](auto pack) {
        launch_over(on, pack, int64_t(op->rows) * op->width, apply_dropout<decltype(pack)>, *op);
    });
}

// Activations

template <class P> static __global__ void activation(Activation op) {
    Place at = place_in_rows_of<P>(op.width);
    if (at.row >= op.rows)
        return;
    auto in = P::load(op.in, int64_t(at.row) * op.in_stride + at.column), up = in;
    if (op.up)
        up = P::load(op.up, int64_t(at.row) * op.up_stride + at.column);
    auto values = activate(op.kind, in).value;
    P::store(op.out, at.index, op.up ? values * up : values);
}

void launch_activation(const Launcher *on, const Activation *op) {
    with_pack(on, op->width | op->in_stride | op->up_stride, {op->out, op->in, op->up}, [&](auto pack) {
        launch_over(on, pack, int64_t(op->rows) * op->width, activation<decltype(pack)>, *op);
    });
}

template <class P> static __global__ void activation_backward(ActivationBackward backward) {
    const Activation &op = backward.forward;
    Place at = place_in_rows_of<P>(op.width);
    if (at.row >= op.rows)
        return;
    int64_t in_index = int64_t(at.row) * op.in_stride + at.column,
            up_index = int64_t(at.row) * op.up_stride + at.column;
    auto d_out = P::load(backward.d_out, at.index), in = P::load(op.in, in_index), up = in;
    if (op.up)
        up = P::load(op.up, up_index);
    auto activated = activate(op.kind, in);
    if (op.up) {
        P::store(backward.d_up, up_index, d_out * activated.value);
        d_out = d_out * up;
    }
    P::store(backward.d_in, in_index, d_out * activated.slope);
}

void launch_activation_backward(const Launcher *on, const ActivationBackward *backward) {
    const Activation &op = backward->forward;
    with_pack(on, op.width | op.in_stride | op.up_stride,
              {backward->d_in, backward->d_up, backward->d_out, op.in, op.up}, [&](auto pack) {
                  launch_over(on, pack, int64_t(op.rows) * op.width, activation_backward<decltype(pack)>, *backward);
              });
}

// The optimizer

template <class P> static __global__ void adamw(AdamW op, int64_t begin, int64_t end) {
    using F = typename P::OfFloats;
    int64_t index = begin + (int64_t(blockIdx.x) * THREADS + threadIdx.x) * P::SIZE;
    if (index >= end)
        return;
    auto master = F::load(op.master, index), grads = F::load(op.grads, index);
    auto first = F::load(op.first, index), second = F::load(op.second, index);
    for (int i = 0; i < P::SIZE; i++) {
        float grad = grads[i] * op.grad_scale;
        first[i] = op.beta1 * first[i] + op.one_minus_beta1 * grad;
        second[i] = op.beta2 * second[i] + op.one_minus_beta2 * grad * grad;
        float denominator = sqrtf(second[i]) / op.second_correction + op.epsilon;
        master[i] = master[i] * op.decay - op.step_size * first[i] / denominator;
    }
    F::store(op.master, index, master);
    F::store(op.first, index, first);
    F::store(op.second, index, second);
    F::store(op.grads, index, {});
    if (op.weights != op.master)
        P::store(op.weights, index, master);
}

// Packs are 16 bytes of the four fp32 arrays, which are nearly all of the traffic.
void launch_adamw(const Launcher *on, const AdamW *op) {
    bool aligned = are_aligned({op->master, op->grads, op->first, op->second}) &&
                   uintptr_t(op->weights) % (4 * dtype_size(on->dtype)) == 0;
    int64_t packed = aligned ? op->count / 4 * 4 : 0;
    with_element(on, [&](auto element) {
        using Wide = Pack<decltype(element), 4>;
        using Single = Pack<decltype(element), 1>;
        launch_over(on, Wide(), packed, adamw<Wide>, *op, 0, packed);
        launch_over(on, Single(), op->count - packed, adamw<Single>, *op, packed, op->count);
    });
}
