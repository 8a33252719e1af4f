.PHONY: demo
demo: all ## Start the server, train a small model on two workers, and ask it
	@server/demo/run $(BUILD)/lockstep $(BUILD)/demo
