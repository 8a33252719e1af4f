# Only these two files may use instructions that not every x86 processor has.
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
%/runtime/cpu/avx512.o %/runtime/cpu/avx512.ok: FILE_CFLAGS := -mavx512f -mavx512dq -mavx512vl -mfma
%/runtime/cpu/avx2.o %/runtime/cpu/avx2.ok: FILE_CFLAGS := -mavx2 -mfma
endif

PROGRAMS += $(BUILD)/lockstep-worker-cpu

$(BUILD)/lockstep-worker-cpu: $(BUILD)/obj/runtime/cpu/main.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)
