# The browser that the console is tested in.
.PHONY: console-tools
interop-tools: console-tools

console-tools:
	$(call debian,chromium)
