# These loop over whole models on the host, and -O2 would not vectorize them.
$(patsubst %,$(BUILD)/obj/runtime/%.o,model/weights/final_values export/gguf_format device/dtype device/nf4): FILE_CFLAGS += -O3
