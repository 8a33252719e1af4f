# These programs have models in the place of the instructions for bf16, whatever the processor has.
WITH_BF16_MODELS := $(addprefix $(BUILD)/,asan/tests/unit/test_bf16_models faulty/lockstep-worker-cpu faulty/lockstep-prepare)

$(WITH_BF16_MODELS): $(patsubst %.c,$(BUILD)/asan/%.o,$(wildcard tests/bf16/*.c))
$(WITH_BF16_MODELS): PROGRAM_LIBS += -Wl,--wrap=cpu_bf16_matmul,--wrap=cpu_device_open \
	-Wl,--wrap=processor_inspect,--wrap=processor_enable_amx

# Several times faster unsanitized. A tile's loads and stores are still checked, as calls of memcpy.
$(BUILD)/asan/tests/bf16/instructions.o: SANITIZE := -O3 -fno-builtin-memcpy
