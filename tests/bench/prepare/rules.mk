BENCHMARKS += bench-prepare
TYPED_PYTHON += $(wildcard tests/bench/prepare/*.py)

.PHONY: bench-prepare
bench-prepare: all parity-tools ## Time and memory of preparing text, Parquet and chat rows; see BENCH_OPTIONS=--help
	$(PARITY_TOOLS)/bin/python tests/bench/prepare/preparing.py --server $(BUILD)/lockstep $(BENCH_OPTIONS)
