# The CUDA back end, kernels included, built by the host's compiler under the sanitizers, on an emulated device.
# It needs the Toolkit's headers, but none of its libraries.
EMULATION_SOURCES := $(wildcard tests/emulation/*.c)
EMULATED_ARCHIVE := $(BUILD)/asan/libemulated.a
EMULATED_LIBS := -lstdc++

ifeq ($(CUDA_FOUND),)
UNTIDIED_SOURCES += $(EMULATION_SOURCES)
else

$(BUILD)/asan/tests/emulation/%.o $(BUILD)/tidy/tests/emulation/%.ok: FILE_CFLAGS += $(CUDA_CFLAGS)
# The inner loops of the emulation check addresses themselves, and are several times faster unsanitized.
$(patsubst %,$(BUILD)/asan/tests/emulation/%.o,threads instructions cublaslt): SANITIZE := -O3

# With use-after-return on, each of a thousand fibers would have megabytes of spare stack.
$(BUILD)/asan/%.cu.o: %.cu | build-packages
	@mkdir -p $(@D)
	$(call say,CXX,$< [emulated]) $(CXX) -x c++ -std=c++17 -I. $(CUDA_CFLAGS) -include tests/emulation/hardware.hpp \
		-Wall -Wextra -Wno-unknown-pragmas $(WERROR) -g1 -fno-exceptions -fno-strict-aliasing -ffp-contract=off \
		$(SANITIZE) --param asan-use-after-return=0 -MMD -MP -c $< -o $@

$(EMULATED_ARCHIVE): $(patsubst %.c,$(BUILD)/asan/%.o,$(CUDA_SOURCES) $(EMULATION_SOURCES)) \
		$(CUDA_KERNELS:%=$(BUILD)/asan/%.o)
	$(call say,AR,$@) rm -f $@ && $(AR) qcs $@ $^

endif
