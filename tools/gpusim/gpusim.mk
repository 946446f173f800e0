# The GPU simulator's part of the build. docs/gpusim.md says what it is.

GPUSIM := $(SHARED_BUILD)/gpusim

# For the Python tests.
export PAWL_GPUSIM = $(GPUSIM)
export PAWL_NVCC = $(NVCC)

GPUSIM_NCCL := $(wildcard tools/gpusim/nccl/*.c)

ifeq ($(NVCC),)

# These need the toolkit's headers, so there is no linting them either.
GPUSIM_LEFT_OUT := $(wildcard tools/gpusim/driver/*.c) tools/gpusim/cublas.c $(GPUSIM_NCCL)
gpusim:
	echo 'There is no nvcc, so the GPU simulator is not built.'

else

# Sanitized programs load it too, so it takes neither CFLAGS nor the CC of the build that asks.
GPUSIM_CC ?= cc
GPUSIM_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -O3 -g1 -pthread -fPIC -fvisibility=hidden \
	-fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off -fopenmp-simd \
	$(addprefix -isystem ,$(filter-out /usr/include/,$(CUDA_INCLUDE)))
GPUSIM_WARNINGS := $(filter -W%,$(PAWL_CFLAGS)) -Wno-missing-field-initializers
tidy/tools/gpusim/%: PAWL_CFLAGS += -fopenmp-simd -Wno-missing-field-initializers

# exec/ is compiled for each instruction set. The dynamic loader takes the best of the libraries.
GPUSIM_LEVELS := $(if $(filter avx2,$(ISAS)),x86-64-v3 x86-64-v4)
GPUSIM_EXEC := $(wildcard tools/gpusim/exec/*.c)
GPUSIM_BASE := $(addprefix base/,arena.c buf.c c_locale.c error.c mem.c utf8.c)
GPUSIM_REST := $(wildcard tools/gpusim/driver/*.c tools/gpusim/ptx/*.c) tools/gpusim/heap.c \
	$(GPUSIM_BASE)
GPUSIM_LINK = $(GPUSIM_CC) -shared -Wl,-soname,$(@F),-z,defs,-Bsymbolic $^ -lm -ldl -pthread -o $@

$(GPUSIM)/flags: export TEXT = $(GPUSIM_CC) $(GPUSIM_CFLAGS) $(GPUSIM_EXEC) $(GPUSIM_REST)
$(GPUSIM)/flags: libraries
	mkdir -p $(@D)
	printf '%s\n' "$$TEXT" | cmp -s - $@ || printf '%s\n' "$$TEXT" > $@

# An mma's products are exact, so fusing them changes only the speed.
$(GPUSIM)/obj/%/mma.o: private GPUSIM_CFLAGS += -ffp-contract=fast

# $(call gpusim_rules,NAME,LIBRARY,FLAGS)
define gpusim_rules
$(GPUSIM)/obj/$(1)/%.o: %.c $(GPUSIM)/flags
	@mkdir -p $$(@D)
	$$(call announce,CC)
	$$(GPUSIM_CC) $$(GPUSIM_CFLAGS) $$(GPUSIM_WARNINGS) $(3) -MMD -MP -c $$< -o $$@

$(2): $(GPUSIM_EXEC:%.c=$(GPUSIM)/obj/$(1)/%.o) $(GPUSIM_REST:%.c=$(GPUSIM)/obj/portable/%.o)
	@mkdir -p $$(@D)
	$$(call announce,LD)
	$$(GPUSIM_LINK)

gpusim: $(2)
endef
$(eval $(call gpusim_rules,portable,$(GPUSIM)/libcuda.so.1,-O2))
$(foreach level,$(GPUSIM_LEVELS),$(eval \
	$(call gpusim_rules,$(level),$(GPUSIM)/glibc-hwcaps/$(level)/libcuda.so.1,-march=$(level))))

gpusim: $(GPUSIM)/libcublas.so.13
$(GPUSIM)/libcublas.so.13: $(GPUSIM)/obj/portable/tools/gpusim/cublas.o $(GPUSIM)/libcuda.so.1
	$(call announce,LD)
	$(GPUSIM_LINK)

# NCCL is no part of the toolkit.
ifeq ($(wildcard $(addsuffix nccl.h,$(CUDA_INCLUDE) /usr/include/)),)
GPUSIM_LEFT_OUT := $(GPUSIM_NCCL)
else
# It is never unloaded, since its threads and the driver's queues point into it.
gpusim: $(GPUSIM)/libnccl.so.2
$(GPUSIM)/libnccl.so.2: $(patsubst %.c,$(GPUSIM)/obj/portable/%.o,$(GPUSIM_NCCL) $(GPUSIM_BASE)) \
		$(GPUSIM)/libcuda.so.1
	$(call announce,LD)
	$(GPUSIM_LINK) -Wl,-z,nodelete
endif

-include $(shell find $(GPUSIM)/obj -name '*.d' 2>/dev/null)

endif

.PHONY: gpusim
