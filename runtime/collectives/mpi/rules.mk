# Only jobs that span hosts need Open MPI, so the worker is built only where it is installed.
MPICC ?= mpicc
MPI_LIBS := $(shell $(MPICC) --showme:link 2>/dev/null)
MPI_PACKAGES := libopenmpi-dev openmpi-bin
OPTIONAL_SOURCES += $(wildcard runtime/collectives/mpi/*.c)

ifneq ($(MPI_LIBS),)
MPI_CFLAGS := $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs))
MPI_OBJECTS := $(patsubst %.c,%.o,$(wildcard runtime/collectives/mpi/*.c))

$(foreach tree,obj asan tidy,$(BUILD)/$(tree)/runtime/collectives/mpi/%): FILE_CFLAGS := $(MPI_CFLAGS)
else
UNTIDIED_SOURCES += $(wildcard runtime/collectives/mpi/*.c)
endif
