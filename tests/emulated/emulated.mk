# Test programs for the instruction sets that this machine may lack. tools/test_long.sh runs them.

# The kernels' suites, and the tiny models against transformers and against themselves.
RUNNER_OBJECTS := $(call objects,$(wildcard tests/emulated/*.c tests/kernels/*.c) \
	tests/runtime/test_models.c tests/support/piped_links.c tests/support/reply.c tests/support/rig.c)

$(BUILD)/kernel-tests: $(RUNNER_OBJECTS) $(BUILD)/libpawl.a

# The same with SIMDe under SIMDE_ISAS. Those objects come before the library, whose own builds of
# the same files are then left out.
SIMDE_ISAS ?= avx512
SIMDE_CFLAGS = -O1 -g0 -DNEVER_UNROLL -Wno-psabi -Itests/emulated/simde \
	$(if $(filter avx2,$(SIMDE_ISAS)),,$(filter -m%,$(ISA_FLAGS_avx2)))

$(BUILD)/simde-flags: export TEXT = $(SIMDE_CFLAGS)
$(BUILD)/simde-flags: libraries
	mkdir -p $(@D)
	printf '%s\n' "$$TEXT" | cmp -s - $@ || printf '%s\n' "$$TEXT" > $@

define simde_rule
$(BUILD)/obj/%.simde-$(1).o: %.c $(BUILD)/flags $(BUILD)/simde-flags
	@mkdir -p $$(@D)
	$$(call announce,CC)
	$$(CC) $$(PAWL_CFLAGS) $$(CFLAGS) $$(filter -D%,$$(ISA_FLAGS_$(1))) $$(SIMDE_CFLAGS) -MD -MP -c $$< -o $$@
endef
$(foreach isa,avx2 avx512,$(eval $(call simde_rule,$(isa))))

$(BUILD)/kernel-tests-simde: $(RUNNER_OBJECTS) $(call objects,tests/emulated/simde/detect.c) \
	$(foreach isa,$(SIMDE_ISAS),$(call objects,$(SIMD_SOURCES),.simde-$(isa))) $(BUILD)/libpawl.a

$(BUILD)/kernel-tests $(BUILD)/kernel-tests-simde:
	$(call announce,LD)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@
