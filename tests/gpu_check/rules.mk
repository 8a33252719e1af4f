# The check of a real GPU, on a machine that may have no network. docs/gpus.md describes it.
GPU_STAGES ?= kernels training tasks generation repeats ranks large sanitizers
GPU_REPORT ?= $(BUILD)/gpu-report.txt
GPU_PYTHON ?= python3
GPU_PYTHON_VERSION ?= 3.12
GPU_BUNDLE := $(BUILD)/gpu-bundle.tar.xz
GPU_CHECK := $(BUILD)/gpu-check
GPU_CHECK_TARGET := --programs=$(GPU_CHECK)
GPU_CASE_OBJECTS := $(patsubst %.c,%.o,tests/gpu_check/cases.c $(wildcard tests/ops/*.c))

.PHONY: gpu-bundle gpu-check gpu-check-stages gpu-check-programs gpu-rehearsal
gpu-bundle: build-packages $(if $(GPU_BUNDLE_WHEELS),parity-tools) ## Pack what `make gpu-check` needs without a network
	@.ci/install-packages xz-utils
	@mkdir -p $(BUILD)
	@tests/gpu_check/bundle.sh $(GPU_BUNDLE) "$(filter-out libc6-dev,$(filter %-dev,$(BUILD_PACKAGES)))" \
		"$(LIBRARY_CFLAGS) $(shell pkg-config --cflags openblas)" "$(LIBRARY_LIBS) -lopenblas" \
		$(if $(GPU_BUNDLE_WHEELS),$(CACHE)/parity/bin/pip $(GPU_PYTHON_VERSION))

$(GPU_BUNDLE):
	@echo "$@ is missing. Run \`make gpu-bundle\` on a machine with a network, and copy it here." >&2; exit 1

$(GPU_CHECK)/bundle/bundle.mk: $(GPU_BUNDLE)
	@rm -rf $(@D) && mkdir -p $(@D)
	$(call say,UNPACK,$<) tar --extract --touch --no-same-owner --file $< -C $(@D)

# The report is all that the terminal shows, the build's errors included. Each run adds to it.
gpu-check: ## Check a real GPU, in stages: GPU_STAGES picks some
	@mkdir -p $(dir $(GPU_REPORT))
	@bash -o pipefail -c '{ date; $(MAKE) gpu-check-stages; } 2>&1 | tee --append $(GPU_REPORT)'

# The folder, among the wheels that came with PyTorch, whose `include` has that header.
wheel_with = $(shell $(GPU_PYTHON) -c 'import pathlib, sys; \
	print(*[h.parents[1] for path in sys.path for h in pathlib.Path(path).glob("nvidia/*/include/$1")][:1])')

# The build runs in a make of its own, which takes the bundle's libraries for the machine's and needs no dashboard.
gpu-check-stages: $(GPU_CHECK)/bundle/bundle.mk
	@$(MAKE) gpu-check-programs BUILD=$(GPU_CHECK) BUNDLE=$(abspath $(<D)) BUILD_PACKAGES= MPICC=false WEB_ASSETS= \
		$(if $(CUDA_FOUND),,CUBLAS_HOME=$(call wheel_with,cublasLt.h)) \
		$(if $(NCCL_FOUND),,NCCL_HOME=$(or $(NCCL_HOME),$(call wheel_with,nccl.h)))
	@PATH="$$PATH:$(CUDA_HOME)/bin" tests/gpu_check/stages.sh "$(GPU_STAGES)" \
		tests/gpu_check/python.sh $(GPU_PYTHON) $(abspath $(<D)) -m pytest $(GPU_CHECK_TARGET) $(GPU_CHECK_OPTIONS)

ifdef BUNDLE
include $(BUNDLE)/bundle.mk
LIBRARY_CFLAGS := $(BUNDLE_INCLUDES:%=-isystem $(BUNDLE)%)
LIBRARY_LIBS := -L$(BUNDLE)/lib -Wl,-rpath=$(BUNDLE)/lib,--disable-new-dtags $(BUNDLE_LIBRARIES:%=-l%)
endif

ifneq ($(NCCL_FOUND),)

gpu-check-programs: all $(BUILD)/gpu-cases
	@$(NVCC) --version | grep release
	@ldd $(BUILD)/lockstep-worker-cuda | grep -E 'cublas|nccl'
	@$(BUILD)/lockstep-worker-cuda --probe

# The bundle and the build are the real ones. The stages then run on two emulated GPUs.
gpu-rehearsal: gpu-bundle emulated-programs $(BUILD)/emulated/gpu-cases parity-tools ## Rehearse gpu-check on the emulation
	@rm -f $(BUILD)/gpu-rehearsal.txt
	@EMULATED_GPUS=2 CUDA_VISIBLE_DEVICES=0,1 $(MAKE) gpu-check CUDA_ARCHS=90 GPU_REPORT=$(BUILD)/gpu-rehearsal.txt \
		GPU_PYTHON=$(PARITY_TOOLS)/bin/python GPU_CHECK_TARGET="--programs=$(BUILD)/emulated --emulated"

$(foreach tree,obj asan tidy,$(BUILD)/$(tree)/tests/gpu_check/%): FILE_CFLAGS := $(CUDA_CFLAGS)
test-programs: $(BUILD)/gpu-cases $(BUILD)/emulated/gpu-cases

$(BUILD)/gpu-cases: $(GPU_CASE_OBJECTS:%=$(BUILD)/obj/%) $(CUDA_ARCHIVE) $(ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(CUDA_LIBS)

$(BUILD)/emulated/gpu-cases: $(GPU_CASE_OBJECTS:%=$(BUILD)/asan/%) $(EMULATED_ARCHIVE) $(SANITIZED_ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) $(EMULATED_LIBS)

else

UNTIDIED_SOURCES += tests/gpu_check/cases.c
gpu-check-programs gpu-rehearsal:
	@echo "The GPU check cannot be built: $(if $(CUDA_FOUND),NCCL was not found,$(CUDA_MISSING))." >&2; exit 1

endif
