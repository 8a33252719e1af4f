# build/emulated/ is Lockstep with a CUDA worker that runs on the emulation. The rest are copies, not links, because a
# program looks for its helpers beside its real file.
.PHONY: emulated-programs

ifneq ($(NCCL_FOUND),)
EMULATED_COPIES := $(addprefix $(BUILD)/emulated/,lockstep lockstep-prepare lockstep-worker-cpu)
EMULATED_WORKER := $(patsubst %.c,$(BUILD)/asan/%.o,runtime/programs/worker/cuda_main.c $(NCCL_SOURCES) tests/nccl_double/nccl.c) \
	$(BUILD)/asan/small-buckets.o $(EMULATED_ARCHIVE) $(SANITIZED_ARCHIVE)

test-programs: emulated-programs $(BUILD)/asan/exercise-nccl
emulated-programs: $(EMULATED_COPIES) $(BUILD)/emulated/lockstep-worker-cuda $(BUILD)/emulated/libnvidia-ml.so.1

$(foreach tree,asan tidy,$(BUILD)/$(tree)/tests/nccl_double/%): FILE_CFLAGS := $(NCCL_CFLAGS)

# So that even a tiny model has several buckets, and reduces some while its backward pass goes on.
$(BUILD)/asan/small-buckets.o: runtime/model/weights/layout.c | build-packages
	@mkdir -p $(@D)
	$(call say,CC,$< [small buckets]) $(COMPILE) $(SANITIZE) -DLAYOUT_BUCKET_ELEMENTS=4096

$(BUILD)/emulated/lockstep: $(SANITIZED)/lockstep
$(BUILD)/emulated/lockstep-prepare: $(BUILD)/lockstep-prepare
$(BUILD)/emulated/lockstep-worker-cpu: $(BUILD)/lockstep-worker-cpu
$(EMULATED_COPIES):
	@mkdir -p $(@D)
	@cp --remove-destination $< $@

$(BUILD)/asan/exercise-nccl: $(EXERCISE) $(EMULATED_WORKER)
$(BUILD)/emulated/lockstep-worker-cuda: $(EMULATED_WORKER)
$(BUILD)/asan/exercise-nccl $(BUILD)/emulated/lockstep-worker-cuda:
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) $(EMULATED_LIBS)

$(BUILD)/emulated/libnvidia-ml.so.1: tests/nccl_double/nvml.c | build-packages
	@mkdir -p $(@D)
	$(call say,CC,$<) $(CC) $(C_OPTIONS) $(CFLAGS) -shared -fPIC -o $@ $<
else
UNTIDIED_SOURCES += tests/nccl_double/nccl.c
endif
