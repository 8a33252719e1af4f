TYPED_PYTHON += $(wildcard tests/bench/training/*.py)

$(BUILD)/bench-products: $(BUILD)/obj/tests/bench/training/products.o $(ARCHIVE)
	$(call say,LINK,$@) $(LINK)

$(BUILD)/bench-mkl-vendor.so: tests/bench/training/mkl_vendor.c | build-packages
	@mkdir -p $(@D)
	$(call say,CC,$<) $(CC) $(WARNINGS) -shared -fPIC $< -o $@

.PHONY: bench-training bench-products
bench-training: all $(BUILD)/bench-products $(BUILD)/bench-mkl-vendor.so parity-tools beside ## Train beside Hugging Face Trainer; see BENCH_OPTIONS=--help
	@.ci/install-packages g++ python3-dev
	$(PARITY_TOOLS)/bin/python tests/bench/training/compare.py $(BESIDE_OPTION) $(BENCH_OPTIONS)

bench-products: $(BUILD)/bench-products ## Time the CPU's matrix products beside OpenBLAS
	$<
