CHAOS_FAULTS ?= 200
CHAOS_SEED ?= 1

.PHONY: chaos
chaos: all test-packages ## Kill, stop and pause ranks and the server CHAOS_FAULTS times, and check every result
	CHAOS_FAULTS=$(CHAOS_FAULTS) CHAOS_SEED=$(CHAOS_SEED) $(PYTHON) -m pytest --quiet --capture=no --timeout=0 tests/chaos
