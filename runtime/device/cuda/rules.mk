# The CUDA back end, built when nvcc is found. `make NVCC=` leaves it out.
NVCC ?= $(or $(shell command -v nvcc),$(wildcard $(or $(CUDA_HOME),/usr/local/cuda)/bin/nvcc))
NVCC := $(NVCC)
NVCC_MAJOR := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p'))
has_header = $(shell $(CC) $2 -E -include $1 -x c /dev/null >/dev/null 2>&1 && echo 1)
library_flags = $(if $1,-L$1 -Xlinker -rpath=$1)

ifeq ($(filter-out 9 10 11,$(NVCC_MAJOR)),)
CUDA_MISSING := $(if $(NVCC_MAJOR),nvcc is version $(NVCC_MAJOR) and 12 or later is needed,nvcc was not found)
else
# nvcc may be a wrapper, so it is asked where the Toolkit is. Debian's is in /usr, where the compiler looks anyway.
CUDA_HOME := $(abspath $(or $(shell $(NVCC) --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^.. TOP=//p'),/usr))
# cuBLASLt is looked for in the Toolkit, in CUBLAS_HOME, and on the compiler's own path.
CUDA_CFLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(wildcard $(addsuffix /include,$(CUDA_HOME) $(CUBLAS_HOME)))))
CUDA_FOUND := $(call has_header,cublasLt.h,$(CUDA_CFLAGS))
CUDA_MISSING := cuBLASLt was not found, in the Toolkit or in CUBLAS_HOME
endif

CUDA_SOURCES := $(wildcard runtime/device/cuda/*.c)
CUDA_KERNELS := $(wildcard runtime/device/cuda/*.cu)
CUDA_ARCHIVE := $(BUILD)/obj/libcuda.a
OPTIONAL_SOURCES += $(CUDA_SOURCES)

ifeq ($(CUDA_FOUND),)

UNTIDIED_SOURCES += $(CUDA_SOURCES)
.PHONY: cuda-skipped
all: cuda-skipped
cuda-skipped:
	@echo "Building without GPU support: $(CUDA_MISSING)."

else

# By its versioned name, since NVIDIA's wheels have no other.
CUDA_LIBRARY_FOLDER := $(patsubst %/libcudart_static.a,%,$(firstword $(wildcard $(CUDA_HOME)/lib*/libcudart_static.a)))
CUDA_LIBS := $(call library_flags,$(CUDA_LIBRARY_FOLDER)) $(call library_flags,$(CUBLAS_HOME:%=%/lib)) \
	-l:libcublasLt.so.$(NVCC_MAJOR) -lcudart_static -lstdc++ -ldl -lrt

# Compute capabilities times ten: this machine's GPUs, or without any a list that covers them all. From 8.0 on, the
# kernels are one PTX program, which is embedded too, so that the driver can compile it for a later GPU.
LOCAL_ARCHS = $(filter $(shell $(NVCC) --list-gpu-code | sed 's/sm_//' | awk '$$1 >= 75'), \
	$(sort $(shell timeout 10 nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .)))
CUDA_ARCHS ?= $(call once,CUDA_ARCHS,$(or $(LOCAL_ARCHS),75 80 90))
gencode = -gencode arch=compute_$(if $(filter-out 75,$1),80,75),code=$2
CUDA_TARGETS = $(foreach arch,$(CUDA_ARCHS),$(call gencode,$(arch),sm_$(arch))) \
	$(call gencode,$(CUDA_ARCHS),compute_$(if $(filter-out 75,$(CUDA_ARCHS)),80,75))
BUILD_PACKAGES += g++

$(BUILD)/obj/runtime/device/cuda/%.o $(BUILD)/asan/runtime/device/cuda/%.o $(BUILD)/tidy/runtime/device/cuda/%.ok: FILE_CFLAGS += $(CUDA_CFLAGS)

# Rewritten only when the targets change, which then rebuilds the kernels.
.PHONY: cuda-targets
$(BUILD)/obj/runtime/device/cuda/targets: cuda-targets
	@mkdir -p $(@D)
	@echo '$(CUDA_TARGETS)' | cmp -s - $@ || echo '$(CUDA_TARGETS)' >$@

# Beside each object stay its PTX and the assembler's account of registers and spills, for the tests to read.
$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/obj/runtime/device/cuda/targets | build-packages
	@rm -rf $@.parts && mkdir -p $@.parts
	$(call say,NVCC,$< [$(CUDA_ARCHS)]) $(NVCC) -std=c++17 -O2 -I. $(CUDA_TARGETS) $(NVCCFLAGS) \
		$(if $(WERROR),-Werror all-warnings) -Xptxas -v --keep --keep-dir $@.parts -MMD -MP -MF $(@:.o=.d) \
		-c $< -o $@ 2>$(@:.o=.resources) || { grep -v -e '^ptxas info' -e 'bytes stack frame' $(@:.o=.resources); exit 1; }
	@cat $@.parts/*.ptx >$(@:.o=.ptx) && rm -r $@.parts

$(CUDA_ARCHIVE): $(CUDA_SOURCES:%.c=$(BUILD)/obj/%.o) $(CUDA_KERNELS:%=$(BUILD)/obj/%.o)
	$(call say,AR,$@) rm -f $@ && $(AR) qcs $@ $^

endif
