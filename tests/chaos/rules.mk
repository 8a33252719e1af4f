CHAOS_FAULTS ?= 1000
CHAOS_SEED ?= 1

.PHONY: chaos
chaos: test-packages ## Strike ranks, the server and its disk CHAOS_FAULTS times, and check that nothing is lost
	CHAOS_FAULTS=$(CHAOS_FAULTS) CHAOS_SEED=$(CHAOS_SEED) $(PYTHON) -m pytest --quiet --capture=no --timeout=0 tests/chaos
