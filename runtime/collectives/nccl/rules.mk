# The CUDA worker's collectives. NCCL is looked for in the Toolkit, in NCCL_HOME, and on the compiler's own path.
NCCL_SOURCES := $(wildcard runtime/collectives/nccl/*.c)
OPTIONAL_SOURCES += $(NCCL_SOURCES)
NCCL_CFLAGS := $(CUDA_CFLAGS) $(if $(NCCL_HOME),-isystem $(NCCL_HOME)/include)
NCCL_LIBS := $(call library_flags,$(NCCL_HOME:%=%/lib)) -l:libnccl.so.2
NCCL_FOUND := $(if $(CUDA_FOUND),$(call has_header,nccl.h,$(NCCL_CFLAGS)))

ifneq ($(NCCL_FOUND),)
$(foreach tree,obj asan tidy,$(BUILD)/$(tree)/runtime/collectives/nccl/%): FILE_CFLAGS := $(NCCL_CFLAGS)
else
UNTIDIED_SOURCES += $(NCCL_SOURCES)
all: $(if $(CUDA_FOUND),nccl-missing)
endif

.PHONY: nccl-missing
nccl-missing:
	@echo "NCCL was not found, so Lockstep is built without GPU support. Install it, or set NCCL_HOME."
