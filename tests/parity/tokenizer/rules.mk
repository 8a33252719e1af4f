TOKENIZER_DRIVER := $(BUILD)/tests/tokenizer-driver

$(TOKENIZER_DRIVER): $(BUILD)/obj/tests/parity/tokenizer/driver.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK)

parity-programs: $(TOKENIZER_DRIVER)
