BUILD ?= build
PACKAGES := jansson libpcre2-8 libutf8proc libcurl

CFLAGS ?= -O2 -g
# Contraction is off so that the source, not the compiler, decides where sums round.
PAWL_CFLAGS := -std=c11 -D_GNU_SOURCE -DPAWL_HAVE_CURL -I. -pthread -ffp-contract=off -fno-math-errno \
	-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes \
	$(shell pkg-config --cflags $(PACKAGES))
LDLIBS := $(shell pkg-config --libs $(PACKAGES)) -lm -pthread

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

# Each file of kernels/cpu/simd is compiled once for each instruction set.
SIMD_SOURCES := $(call sources,kernels/cpu/simd)
ISAS := $(if $(filter x86_64%,$(shell $(CC) -dumpmachine)),avx2 avx512)
ISA_FLAGS_avx2 := -DISA_AVX2 -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := -DISA_AVX512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni

LIB_SOURCES := $(filter-out $(SIMD_SOURCES),$(call sources,base kernels loader runtime))
LIB_OBJECTS := $(call objects,$(LIB_SOURCES)) \
	$(foreach isa,$(ISAS),$(patsubst %.c,$(BUILD)/obj/%.$(isa).o,$(SIMD_SOURCES)))
APP_OBJECTS := $(call objects,$(call sources,server bench))
CLI_OBJECTS := $(call objects,$(call sources,tools/cli))
DRIVER_SOURCES := $(call sources,tests/drivers)
DRIVERS := $(patsubst tests/drivers/%.c,$(BUILD)/drivers/%,$(DRIVER_SOURCES))
TEST_OBJECTS := $(call objects,$(filter-out $(DRIVER_SOURCES),$(call sources,tests)))

all: $(BUILD)/pawl

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PAWL_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

define isa_rule
$(BUILD)/obj/%.$(1).o: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(PAWL_CFLAGS) $$(CFLAGS) $$(ISA_FLAGS_$(1)) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

$(BUILD)/libpawl.a: $(LIB_OBJECTS)
$(BUILD)/libapp.a: $(APP_OBJECTS)
$(BUILD)/%.a:
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/pawl: $(CLI_OBJECTS) $(BUILD)/libapp.a $(BUILD)/libpawl.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(BUILD)/unit-tests: $(TEST_OBJECTS) $(BUILD)/libapp.a $(BUILD)/libpawl.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -lcriterion -o $@

$(BUILD)/drivers/%: $(BUILD)/obj/tests/drivers/%.o $(BUILD)/libapp.a $(BUILD)/libpawl.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

drivers: $(DRIVERS)

.SECONDARY:
.PHONY: all drivers
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
