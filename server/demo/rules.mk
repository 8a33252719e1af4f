.PHONY: demo
demo: all ## Start the server and train a small model on two workers
	@server/demo/run $(BUILD)/lockstep $(BUILD)/demo
