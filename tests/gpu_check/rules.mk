# The check of a real GPU, on a machine that may have no network. docs/gpus.md describes it.
GPU_PYTHON ?= python3
GPU_PYTHON_VERSION ?= 3.12
GPU_BUNDLE := $(BUILD)/gpu-bundle.tar.xz
GPU_CHECK := $(BUILD)/gpu-check
GPU_CHECK_PYTEST = -m pytest --verbose --durations=5 tests/gpu_check $(GPU_CHECK_OPTIONS)
GPU_CASE_OBJECTS := $(patsubst %.c,%.o,tests/gpu_check/cases.c $(wildcard tests/ops/*.c))

.PHONY: gpu-bundle gpu-check gpu-check-programs gpu-rehearsal
gpu-bundle: parity-tools ## Pack what `make gpu-check` needs on a machine with no network
	@.ci/install-packages xz-utils
	@mkdir -p $(BUILD)
	@tests/gpu_check/bundle.sh $(GPU_BUNDLE) $(GPU_PYTHON_VERSION) $(PARITY_TOOLS)/bin/pip \
		"$(filter-out libc6-dev,$(filter %-dev,$(BUILD_PACKAGES)))" \
		"$(LIBRARY_CFLAGS) $(shell pkg-config --cflags openblas)" "$(LIBRARY_LIBS) -lopenblas"

$(GPU_BUNDLE):
	@echo "$@ is missing. Run \`make gpu-bundle\` on a machine with a network, and copy it here." >&2; exit 1

$(GPU_CHECK)/bundle/bundle.mk: $(GPU_BUNDLE)
	@rm -rf $(@D) && mkdir -p $(@D)
	$(call say,UNPACK,$<) tar --extract --touch --no-same-owner --file $< -C $(@D)

# The build runs in a make of its own, which takes the bundle's libraries for the machine's and needs no dashboard.
gpu-check: $(GPU_CHECK)/bundle/bundle.mk ## Check a real GPU: kernels, losses, NCCL, and speed beside Trainer
	@$(MAKE) gpu-check-programs BUILD=$(GPU_CHECK) BUNDLE=$(abspath $(<D)) BUILD_PACKAGES= MPICC=false \
		WEB_ASSETS= \
		$(if $(NCCL_FOUND),,NCCL_HOME=$$($(GPU_PYTHON) -c 'import nvidia.nccl as n; print(n.__path__[0])'))
	tests/gpu_check/python.sh $(GPU_PYTHON) $(abspath $(<D)) $(GPU_CHECK_PYTEST) --programs=$(GPU_CHECK)

ifdef BUNDLE
include $(BUNDLE)/bundle.mk
LIBRARY_CFLAGS := $(BUNDLE_INCLUDES:%=-isystem $(BUNDLE)%)
LIBRARY_LIBS := -L$(BUNDLE)/lib -Wl,-rpath=$(BUNDLE)/lib,--disable-new-dtags $(BUNDLE_LIBRARIES:%=-l%)
endif

gpu-check-programs: all $(BUILD)/gpu-cases $(BUILD)/lockstep-worker-cuda

gpu-rehearsal: emulated-programs $(BUILD)/emulated/gpu-cases parity-tools ## Rehearse gpu-check on the emulation
	$(PARITY_TOOLS)/bin/python $(GPU_CHECK_PYTEST) --programs=$(BUILD)/emulated --emulated

ifneq ($(NCCL_FOUND),)
$(foreach tree,obj asan tidy,$(BUILD)/$(tree)/tests/gpu_check/%): FILE_CFLAGS := $(CUDA_CFLAGS)
test-programs: $(BUILD)/gpu-cases

$(BUILD)/gpu-cases: $(GPU_CASE_OBJECTS:%=$(BUILD)/obj/%) $(CUDA_ARCHIVE) $(ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(CUDA_LIBS)

$(BUILD)/emulated/gpu-cases: $(GPU_CASE_OBJECTS:%=$(BUILD)/asan/%) $(EMULATED_ARCHIVE) $(SANITIZED_ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) $(EMULATED_LIBS)
else
UNTIDIED_SOURCES += tests/gpu_check/cases.c
endif
