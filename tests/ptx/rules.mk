# nvcc's PTX for the tensor-core kernels, interpreted with NumPy. As a second witness, it shares no code with the
# emulation.
PTX_TOOLS := $(CACHE)/ptx
PTX_OPTIONS ?= --quiet
TYPED_PYTHON += $(filter-out tests/ptx/test_%,$(wildcard tests/ptx/*.py))

.PHONY: test-ptx ptx-tools

ifeq ($(CUDA_FOUND),)

test-ptx:
	@echo "Skipping the PTX tests: $(CUDA_MISSING)."

else

# Every kernel's PTX is searched for tensor-core instructions, so all are built.
test-ptx: $(CUDA_KERNELS:%=$(BUILD)/obj/%.o) $(BUILD)/ptx/host.so $(BUILD)/ptx/layouts.json
test-ptx: ptx-tools ## Interpret the attention kernels' PTX and compare with float64
	OPENBLAS_NUM_THREADS=1 $(PTX_TOOLS)/bin/python -m pytest $(PTX_OPTIONS) tests/ptx

ptx-tools: build-packages
	@.ci/install-packages python3-venv
	@PIP_NO_DEPS=1 .ci/python-environment $(PYTHON) $(PTX_TOOLS) tests/ptx/requirements.txt

# The objects were compiled for a program. With -Bsymbolic they can go into a library as they are.
$(BUILD)/ptx/host.so: tests/ptx/host.cpp tests/ptx/recorder.cpp \
		$(patsubst %,$(BUILD)/obj/%.o,$(filter runtime/device/cuda/flash_%,$(CUDA_KERNELS)))
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(CXX) -std=c++17 -O2 -I. $(CUDA_CFLAGS) -Wall -Wextra $(WERROR) -fPIC -shared \
		-Wl,-Bsymbolic,--no-undefined $^ -o $@

$(BUILD)/ptx/layouts.json: tests/ptx/print_layouts.cpp tests/ptx/requirements.txt | ptx-tools
	@mkdir -p $(@D)
	$(call say,NVCC,$<) $(NVCC) -std=c++17 -cudart none $< -o $(@D)/print_layouts \
		-isystem $(PTX_TOOLS)/lib/python*/site-packages/cutlass_library/source/include
	@$(@D)/print_layouts >$@

endif
