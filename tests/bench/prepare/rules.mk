BENCHMARKS += bench-prepare
TYPED_PYTHON += tests/bench/prepare/scaling.py

.PHONY: bench-prepare
bench-prepare: all ## Time and memory of tokenizing a corpus and one ten times its size; see BENCH_OPTIONS=--help
	$(PYTHON) tests/bench/prepare/scaling.py --server $(BUILD)/lockstep $(BENCH_OPTIONS)
