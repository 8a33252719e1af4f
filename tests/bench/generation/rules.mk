BENCHMARKS += bench-generation
TYPED_PYTHON += $(wildcard tests/bench/generation/*.py)

$(BUILD)/tests/generation-timer: $(BUILD)/obj/tests/bench/generation/timer.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK)

.PHONY: bench-generation
bench-generation: all $(BUILD)/tests/generation-timer parity-tools ## Generate beside Transformers; see BENCH_OPTIONS=--help
	@.ci/install-packages g++ python3-dev
	PYTHONPATH=tests/bench/training $(PARITY_TOOLS)/bin/python tests/bench/generation/generating.py $(BENCH_OPTIONS)
