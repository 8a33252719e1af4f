$(BUILD)/tests/tokenizer-timer: $(BUILD)/obj/tests/bench/tokenizer/timer.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK)

.PHONY: bench-tokenizer
bench-tokenizer: $(BUILD)/tests/tokenizer-timer parity-tools ## Time tokenizing against the `tokenizers` library
	PYTHONPATH=tests TOKENIZERS_PARALLELISM=false $(PARITY_TOOLS)/bin/python tests/bench/tokenizer/bench.py $<
