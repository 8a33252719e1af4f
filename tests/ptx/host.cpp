// What Python calls. It takes plain numbers, so that only the compiler needs to know the layout of the structs.
#include "runtime/device/cuda/kernels.h"

extern "C" {

extern const size_t scratch_bytes = KERNEL_SCRATCH_BYTES;

// Launches attention, forward and then backward. The pointers are the interpreter's addresses and are never followed.
// The last three are null without whole examples.
bool attend(bool bf16, int query_heads, int key_heads, int size, int rows, int tokens, int examples, int longest,
            int window, bool bidirectional, float scale, float probability, uint32_t site, const void *qkv,
            const void *d_out, const int32_t *starts, const uint64_t *token_keys, void *out, float *log_sum_exp,
            void *d_qkv, float *row_dots, void *scratch, const void *keys_values, const int32_t *token_starts,
            void *d_keys_values) {
    Launcher on = {};
    on.dtype = bf16 ? DTYPE_BF16 : DTYPE_F16;
    on.scratch = scratch;

    AttentionBackward backward = {};
    backward.d_qkv = d_qkv;
    backward.d_out = d_out;
    backward.row_dots = row_dots;
    backward.d_keys_values = d_keys_values;

    Attention &forward = backward.forward;
    forward.out = out;
    forward.log_sum_exp = log_sum_exp;
    forward.qkv = qkv;
    forward.starts = starts;
    forward.whole = {keys_values, token_starts, tokens};
    forward.rows = rows;
    forward.examples = examples;
    forward.longest = longest;
    forward.window = window;
    forward.bidirectional = bidirectional;
    forward.scale = scale;
    forward.heads = {query_heads, key_heads, size};
    forward.dropout = {probability, site, token_keys};

    if (!flash_supports_backward(on.dtype, &backward))
        return false;
    launch_flash_attention(&on, &forward);
    launch_flash_attention_backward(&on, &backward);
    return true;
}

// Fills kept[query][key] for one head of one example, by the definition that every back end follows.
void find_kept(bool *kept, const uint64_t *token_keys, int length, float probability, uint32_t site, int head) {
    for (int query = 0; query < length; query++)
        for (int key = 0; key < length; key++)
            *kept++ = dropout_keeps(dropout_row(token_keys[query], site, head), key, dropout_threshold(probability));
}
}
