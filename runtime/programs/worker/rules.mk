# One worker for each pairing of a back end and collectives that this machine can build.
WORKER_OBJECTS := $(BUILD)/obj/runtime/programs/worker
PROGRAMS += $(BUILD)/lockstep-worker-cpu

$(BUILD)/lockstep-worker-cpu: $(WORKER_OBJECTS)/cpu_main.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)

ifneq ($(NCCL_FOUND),)
PROGRAMS += $(BUILD)/lockstep-worker-cuda
%/worker/cuda_main.o %/worker/cuda_main.ok: FILE_CFLAGS := $(CUDA_CFLAGS)

$(BUILD)/lockstep-worker-cuda: $(WORKER_OBJECTS)/cuda_main.o $(NCCL_SOURCES:%.c=$(BUILD)/obj/%.o) $(CUDA_ARCHIVE) $(ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(NCCL_LIBS) $(CUDA_LIBS)
else
UNTIDIED_SOURCES += runtime/programs/worker/cuda_main.c
endif

ifneq ($(MPI_LIBS),)
PROGRAMS += $(BUILD)/lockstep-worker-mpi

$(BUILD)/lockstep-worker-mpi: $(WORKER_OBJECTS)/mpi_main.o $(MPI_OBJECTS:%=$(BUILD)/obj/%) $(ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(MPI_LIBS)
endif
