# These loop over whole models on the host, and -O2 would not vectorize them.
$(patsubst %,$(BUILD)/obj/runtime/%.o,model/weights/weights_file device/dtype device/nf4): FILE_CFLAGS += -O3
