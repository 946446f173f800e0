# The drivers whose calls for memory, descriptors and disk can be refused. See refusals.c.

REFUSED := $(shell sed -n 's/^WRAP(\(.*\));$$/\1/p' tests/faults/refusals.c)
FAULTY := $(addprefix $(BUILD)/drivers/,faulty_engine faulty_pawl starved)

$(FAULTY): private LDLIBS += $(foreach name,$(REFUSED),-Wl,--wrap=$(name))
$(FAULTY): $(call objects,tests/faults/refusals.c)
$(BUILD)/drivers/faulty_engine: $(call objects,tests/faults/engine.c) $(ARCHIVES)
$(BUILD)/drivers/faulty_pawl: $(CLI_OBJECTS) $(ARCHIVES)
$(BUILD)/drivers/starved: $(call objects,tests/faults/starved.c) $(ARCHIVES)
$(FAULTY):
	@mkdir -p $(@D)
	$(call announce,LD)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(ARCHIVES) $(LDLIBS) -o $@

drivers: $(FAULTY)
