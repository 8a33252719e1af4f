# These loop over whole models on the host, and -O2 would not vectorize them.
$(BUILD)/obj/runtime/model/weights/weights_file.o $(BUILD)/obj/runtime/device/dtype.o: FILE_CFLAGS += -O3
