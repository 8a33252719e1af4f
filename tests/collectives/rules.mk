# Worker programs in which exercise.c stands in for the training loop, for tests/e2e/test_collectives.py.
EXERCISE := $(BUILD)/asan/tests/collectives/exercise.o

ifneq ($(MPI_LIBS),)
test-programs: $(BUILD)/asan/exercise-mpi

$(BUILD)/asan/exercise-mpi: $(EXERCISE) $(BUILD)/asan/runtime/programs/worker/mpi_main.o $(MPI_OBJECTS:%=$(BUILD)/asan/%) \
		$(SANITIZED_ARCHIVE)
	$(call say,LINK,$@) $(LINK) $(SANITIZE) $(MPI_LIBS)
endif

.PHONY: mpi-packages test-mpi
mpi-packages: test-packages
	@.ci/install-packages $(MPI_PACKAGES)

# In a new make, which finds the packages.
test-mpi: mpi-packages ## Install Open MPI and test the MPI worker under a local mpirun
	@$(MAKE) all $(BUILD)/asan/exercise-mpi
	$(PYTHON) -m pytest $(PYTEST_OPTIONS) tests/e2e/test_collectives.py -k mpi
