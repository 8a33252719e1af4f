# Only these three files may use instructions that not every x86 processor has.
# The compiler is asked only as they are built, since the first make may have to install it.
on_x86 = $(if $(filter x86_64%,$(shell $(CC) -dumpmachine)),$1)
AVX512_FLAGS := -mavx512f -mavx512dq -mavx512vl -mfma
%/runtime/device/cpu/avx512.o %/runtime/device/cpu/avx512.ok: FILE_CFLAGS = $(call on_x86,$(AVX512_FLAGS))
%/runtime/device/cpu/bf16.o %/runtime/device/cpu/bf16.ok: FILE_CFLAGS = $(call on_x86,$(AVX512_FLAGS) -mavx512bf16 -mamx-tile -mamx-bf16)
%/runtime/device/cpu/avx2.o %/runtime/device/cpu/avx2.ok: FILE_CFLAGS = $(call on_x86,-mavx2 -mfma -mf16c)

# GCC 13's ASan moves locals to a stack of its own, where 64-byte vectors lose their alignment.
$(BUILD)/asan/runtime/device/cpu/avx512.o $(BUILD)/asan/runtime/device/cpu/bf16.o: SANITIZE += --param asan-use-after-return=0
