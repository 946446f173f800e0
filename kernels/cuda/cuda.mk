# The CUDA back end's part of the build. Without a toolkit, absent.c takes the back end's place.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA_INCLUDE ?= $(dir $(firstword $(wildcard \
	$(dir $(realpath $(shell command -v '$(NVCC)')))../include/cuda.h /usr/include/cuda.h)))
CUDA_FILES := $(sort $(shell find kernels tests -name '*.cu' -o -name '*.cuh'))

ifeq ($(NVCC),)

CUDA_LEFT_OUT := $(filter-out %/absent.c,$(wildcard kernels/cuda/*.c tests/kernels/cuda/*.c))
$(BUILD)/obj/kernels/cuda/absent.o: | no-cuda-notice
no-cuda-notice:
	echo 'There is no nvcc, so this build leaves CUDA out.'
.PHONY: no-cuda-notice

else

CUDA_LEFT_OUT := kernels/cuda/absent.c
FATBINS := $(patsubst kernels/cuda/device/%.cu,$(SHARED_BUILD)/cuda/%.fatbin, \
	$(wildcard kernels/cuda/device/*.cu))
PAWL_CFLAGS += -DCUDA_FATBINS='"$(SHARED_BUILD)/cuda"' \
	$(addprefix -isystem ,$(filter-out /usr/include/,$(CUDA_INCLUDE)))

# Every target is assembled from PTX that ships too, so the PTX that is tested is the code that runs.
# A source gives two: one for sm_80, and one whose kernels can start early, for sm_90 and later.
CUDA_TARGETS := $(filter $(shell $(NVCC) --list-gpu-code), \
	sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 sm_121)
gencode = -gencode 'arch=compute_$(1),code=[$(if $(2),$(shell printf '%s,' $(2)))compute_$(1)]'
GENCODE = $(call gencode,80,$(filter sm_8%,$(CUDA_TARGETS))) \
	$(call gencode,90,$(filter-out sm_8%,$(CUDA_TARGETS)))

# Multiplies and adds are fused only where the source says. A spill, or any other use of local
# memory, is a warning. Source lines stay in the PTX alone: they would double the machine code.
NVCC_FLAGS := -fatbin --no-compress -lineinfo -std=c++17 -I. -fmad=false \
	-Xptxas --warn-on-spills,--warn-on-local-memory-usage,--suppress-debug-info \
	$(if $(filter 1,$(WERROR)),-Werror all-warnings -Xptxas --warning-as-error)

$(SHARED_BUILD)/cuda/flags: export TEXT = $(NVCC) $(NVCC_FLAGS) $(CUDA_TARGETS)
$(SHARED_BUILD)/cuda/flags: libraries
	mkdir -p $(@D)
	printf '%s\n' "$$TEXT" | cmp -s - $@ || printf '%s\n' "$$TEXT" > $@

$(FATBINS): $(SHARED_BUILD)/cuda/%.fatbin: kernels/cuda/device/%.cu $(SHARED_BUILD)/cuda/flags
	$(call announce,NVCC)
	$(NVCC) $(NVCC_FLAGS) $(GENCODE) -MMD -MP -MF $(@:.fatbin=.d) $< -o $@

$(BUILD)/obj/kernels/cuda/modules.o: $(FATBINS)
-include $(FATBINS:.fatbin=.d)

endif
