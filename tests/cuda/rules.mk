# Each test_NAME.c is a cmocka program on the emulated GPU, which `make unit-cuda-NAME` runs.
CUDA_TEST_NAMES := $(patsubst tests/cuda/test_%.c,%,$(wildcard tests/cuda/test_*.c))
CUDA_TESTS := $(CUDA_TEST_NAMES:%=$(BUILD)/asan/tests/unit/test_cuda-%)

.PHONY: test-cuda
test-unit: test-cuda

ifeq ($(CUDA_FOUND),)

UNTIDIED_SOURCES += $(wildcard tests/cuda/*.c)
test-cuda:
	@echo "Skipping the CUDA tests: $(CUDA_MISSING)."

else

test-cuda: $(CUDA_TEST_NAMES:%=unit-cuda-%) ## Test the CUDA back end on an emulated GPU

$(BUILD)/asan/tests/cuda/%.o $(BUILD)/tidy/tests/cuda/%.ok: FILE_CFLAGS += $(CUDA_CFLAGS)
$(patsubst %.c,$(BUILD)/asan/%.o,$(wildcard tests/cuda/*.c)): | test-packages

$(CUDA_TESTS): $(BUILD)/asan/tests/unit/test_cuda-%: $(BUILD)/asan/tests/cuda/test_%.o $(BUILD)/asan/tests/cuda/emulated.o \
		$(BUILD)/asan/tests/unit/libhelpers.a $(BUILD)/asan/libemulated.a $(SANITIZED_ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) $(EMULATED_LIBS) -lcmocka

$(BUILD)/asan/tests/unit/test_cuda-operations: $(patsubst %.c,$(BUILD)/asan/%.o,$(wildcard tests/ops/*.c))

$(BUILD)/emulated/mistakes: $(BUILD)/asan/tests/cuda/mistakes.cu.o $(BUILD)/asan/libemulated.a
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) $(EMULATED_LIBS)

test-programs: $(BUILD)/emulated/mistakes $(CUDA_ARCHIVE)

endif
