# llama.cpp and Ollama, from conda-forge, beside the parity environment.
LLAMA_CPP = $(PARITY_TOOLS)-llama.cpp

.PHONY: llama-cpp-tools llama-cpp-programs
llama-cpp-tools:
	@tests/parity/llama_cpp/install $(LLAMA_CPP) 'llama.cpp=9222=cpu*'
	@tests/parity/llama_cpp/install $(PARITY_TOOLS)-ollama 'ollama=0.24.0=cpu*'

$(BUILD)/tests/llama-cpp-score: tests/parity/llama_cpp/score.c tests/parity/llama_cpp/rules.mk | llama-cpp-tools
	@mkdir -p $(@D)
	$(call say,CC,$<) $(CC) -O2 -isystem $(LLAMA_CPP)/include -o $@ $< -L$(LLAMA_CPP)/lib -Wl,-rpath,$(LLAMA_CPP)/lib -lllama -lm

llama-cpp-programs: llama-cpp-tools $(BUILD)/tests/llama-cpp-score
parity-full: llama-cpp-programs
