BENCHMARKS += bench-server

$(BUILD)/bench/bare-server: $(BUILD)/obj/tests/bench/server/bare_server.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK)

.PHONY: bench-server
bench-server: all test-packages $(BUILD)/bench/bare-server beside ## Measure the server under load
	@.ci/install-packages wrk
	PYTHONPATH=tests $(PYTHON) tests/bench/server/load.py $(BESIDE_OPTION) $(BENCH_SERVER_OPTIONS)
