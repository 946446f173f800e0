# The harnesses, in a driver that replays inputs and in a program for libFuzzer.

HARNESS_OBJECTS := $(call objects,$(wildcard tests/fuzz/*.c))
HARNESS_WRAPS := -Wl,--wrap=client_get,--wrap=client_endpoint

# The archives come again, since the harnesses follow them.
$(BUILD)/drivers/fuzzed: $(HARNESS_OBJECTS)
$(BUILD)/drivers/fuzzed: private LDLIBS := $(HARNESS_WRAPS) $(ARCHIVES) $(LDLIBS)

$(BUILD)/fuzzer: $(call objects,$(wildcard tests/fuzz/engine/*.c)) $(HARNESS_OBJECTS) $(ARCHIVES)
	$(call announce,LD)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer $^ $(HARNESS_WRAPS) \
		-Wl,--wrap=file_map,--wrap=file_unmap $(LDLIBS) -o $@

FUZZ_CFLAGS := -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link \
	-fno-sanitize-recover=all

# No harness runs a kernel, so those are the usual build's.
fuzzer: all
	$(MAKE) $(BUILD)/fuzz/fuzzer BUILD=$(BUILD)/fuzz SHARED_BUILD=$(BUILD) CC=clang \
		CFLAGS='$(FUZZ_CFLAGS)' BORROW='kernels/cpu/% kernels/cuda/% kernels/reference/%'

fuzz: setup
	tools/setup.sh clang fuzz
	$(MAKE) fuzzer $(PYTHON_ENV)
	PYTHONPATH=tests/support $(VENV)/bin/python -m tests.fuzz.campaign $(BUILD)/fuzz $(ARGS)

.PHONY: fuzzer
