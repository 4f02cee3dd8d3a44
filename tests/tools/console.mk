# The browser that the console is tested in. The tests check that pages fit, which depends on the fonts.
.PHONY: console-tools
interop-tools: console-tools

console-tools:
	$(call debian,chromium fonts-dejavu-core fonts-inter iproute2 util-linux)
