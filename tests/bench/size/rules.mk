TYPED_PYTHON += $(wildcard tests/bench/size/*.py)
BENCHMARKS += bench-size

.PHONY: bench-size
bench-size: all parity-tools beside ## Measure QLoRA, sharding and saves, and calculate what fits; see BENCH_OPTIONS=--help
	$(PARITY_TOOLS)/bin/python tests/bench/size/large_models.py $(BESIDE_OPTION) $(BENCH_OPTIONS)
