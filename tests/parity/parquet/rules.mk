PARQUET_DRIVER := $(BUILD)/tests/parquet-driver

$(PARQUET_DRIVER): $(BUILD)/obj/tests/parity/parquet/driver.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call say,LINK,$@) $(LINK)

parity-programs: $(PARQUET_DRIVER)

TYPED_PYTHON += tests/support/parquet.py
