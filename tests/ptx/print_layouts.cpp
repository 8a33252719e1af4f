// Prints as JSON which lane holds what in the tensor-core instructions, according to NVIDIA's CuTe headers.
// Each table is [lane][value].
#include <cstdio>

#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

using namespace cute;

static const char *opening = "{";

// A value covers `step` of the layout's own units.
template <class Layout> static void print_table(const char *instruction, const char *operand, int step) {
    printf("%s\"%s %s\": [", opening, instruction, operand);
    opening = ",\n";
    for (int lane = 0; lane < size<0>(Layout()); lane++) {
        printf("%s[", lane ? ", " : "");
        for (int value = 0; value < size<1>(Layout()); value += step)
            printf("%s%d", value ? ", " : "", int(Layout()(lane, value)) / step);
        printf("]");
    }
    printf("]");
}

// An entry is an index into a[m, k], b[n, k] or c[m, n], whose first coordinate varies fastest.
template <class Operation> static void print_mma(const char *name) {
    print_table<typename MMA_Traits<Operation>::ALayout>(name, "a", 1);
    print_table<typename MMA_Traits<Operation>::BLayout>(name, "b", 1);
    print_table<typename MMA_Traits<Operation>::CLayout>(name, "c", 1);
}

// An entry numbers one of the 16-bit elements that the warp moves. CuTe counts them in bits.
template <class Operation> static void print_ldmatrix(const char *name) {
    print_table<typename Copy_Traits<Operation>::SrcLayout>(name, "source", 16);
    print_table<typename Copy_Traits<Operation>::DstLayout>(name, "destination", 16);
}

int main() {
    print_mma<SM80_16x8x16_F32BF16BF16F32_TN>("mma.bf16");
    print_mma<SM80_16x8x16_F32F16F16F32_TN>("mma.f16");
    print_ldmatrix<SM75_U32x4_LDSM_N>("ldmatrix");
    print_ldmatrix<SM75_U16x8_LDSM_T>("ldmatrix.trans");
    puts("}");
}
