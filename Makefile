# `make help` lists the targets. docs/development.md says more.

BUILD ?= build
# For what does not depend on CC and CFLAGS, and so can serve several builds.
SHARED_BUILD ?= $(BUILD)
VENV ?= .venv
CFLAGS ?= -O3 -g
PYTHON ?= python3
CURL ?= $(shell pkg-config --exists libcurl 2>/dev/null && echo 1)

define HELP
make              build $(BUILD)/pawl
make run          set up, build and serve; MODEL= picks the model, ARGS= adds flags
make test         set up, then run the C and Python tests
make test-long    the tests under sanitizers and emulators, in other builds, and the slow ones
make fuzz         fuzz each parser for 5 minutes; ARGS=--help says how to choose
make gpusim       build the GPU simulator, $(SHARED_BUILD)/gpusim/libcuda.so.1
make lint         check formatting, static analysis, types and the direction of includes
make format       format the C and Python sources
make bench-peers  measure pawl beside llama.cpp; PEERS= adds build folders, ARGS=--help says more
make bench-replay compare what pawl replay predicts with a live server; ARGS=--help says more
make bench-ranks  measure two ranks beside one, in memory and speed; ARGS=--help says more
make bench-limits time parsing, rendering and tokenising at 1 and 10 MB; ARGS=--help says more
make soak         put a server under 20,000 mixed requests, and check it; ARGS=--help says more
make gpu-check    on a machine with a GPU: test and measure the CUDA back end, and write a report
make gpu-bundle   pack the same into $(BUILD)/gpu-bundle, for a machine that has only a driver
make install      install the program and the C library under DESTDIR= and PREFIX= ($(PREFIX))
make uninstall    remove them again
make dist, deb    pack the source as $(BUILD)/pawl-$(VERSION).tar.gz; or this build for Debian or Ubuntu
make setup        install the packages that building needs
make clean        remove $(BUILD)

Variables: BUILD=folder, CC=, CFLAGS=, LDFLAGS=, CURL=0 (no libcurl), NVCC= (no CUDA),
           WERROR=1, V=1 (commands)
endef

# conda's pkg-config would look for libraries there.
unexport PREFIX

.DEFAULT_GOAL := all
MAKEFLAGS += --no-print-directory --no-builtin-rules
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif

# Several of these in one call go one after the other. Each still builds in parallel.
TASKS := run test test-long fuzz lint format bench-peers bench-replay bench-ranks bench-limits \
	soak gpu-check gpu-bundle deb setup clean
ifneq ($(and $(word 2,$(MAKECMDGOALS)),$(filter $(TASKS),$(MAKECMDGOALS))),)
.NOTPARALLEL:
endif

ifneq ($(V),1)
MAKEFLAGS += --silent
announce = echo '  $(1) $@'
endif

# ---- Flags ----

PACKAGES := jansson libpcre2-8 libutf8proc $(if $(filter 1,$(CURL)),libcurl)

# Contraction is off so that the source, not the compiler, decides where sums round. The same objects
# serve the program and both forms of the library.
PAWL_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -pthread -ffp-contract=off -fno-math-errno \
	-fPIC -fno-semantic-interposition \
	-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes \
	$(if $(filter 1,$(WERROR)),-Werror) $(if $(filter libcurl,$(PACKAGES)),-DPAWL_HAVE_CURL) \
	$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
LDLIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lm -ldl -pthread

# Each file of kernels/cpu/simd is compiled once for each instruction set.
MACHINE := $(shell $(CC) -dumpmachine 2>/dev/null)
ISAS := $(if $(filter x86_64%,$(MACHINE)),avx2 avx512,$(if $(filter aarch64-%,$(MACHINE)),neon))
ISA_FLAGS_avx2 := -DISA_AVX2 -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := -DISA_AVX512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
ISA_FLAGS_neon := -DISA_NEON -march=armv8.2-a+dotprod

# A char is signed everywhere, as it is on x86-64, where most of the tests run.
ifeq ($(filter x86_64%,$(MACHINE)),)
PAWL_CFLAGS += -fsigned-char
endif

include kernels/cuda/cuda.mk
include tools/gpusim/gpusim.mk

# ---- Building ----

C_FILES := $(sort $(shell find base kernels loader runtime server bench tools examples tests \
	-name '*.[ch]' 2>/dev/null))
sources = $(filter %.c,$(filter $(addsuffix /%,$(1)),$(C_FILES)))
# $(call objects,SOURCES[,.ISA]). Those whose source or .ISA is in BORROW are SHARED_BUILD's, as they
# stand.
objects = $(foreach source,$(1), \
	$(if $(filter $(BORROW),$(source) $(2)),$(SHARED_BUILD),$(BUILD))/obj/$(source:.c=$(2).o))

SIMD_SOURCES := $(call sources,kernels/cpu/simd)
LIB_SOURCES := $(filter-out $(SIMD_SOURCES) $(CUDA_LEFT_OUT), \
	$(call sources,base kernels loader runtime))
LIB_OBJECTS := $(call objects,$(LIB_SOURCES)) \
	$(foreach isa,$(ISAS),$(call objects,$(SIMD_SOURCES),.$(isa)))
APP_OBJECTS := $(call objects,$(call sources,server bench))
CLI_OBJECTS := $(call objects,$(call sources,tools/cli))
DRIVER_SOURCES := $(call sources,tests/drivers)
DRIVERS := $(patsubst tests/drivers/%.c,$(BUILD)/drivers/%,$(DRIVER_SOURCES))
TEST_OBJECTS := $(call objects,$(filter-out $(DRIVER_SOURCES) tests/emulated/% tests/fuzz/% \
	tests/faults/% $(CUDA_LEFT_OUT),$(call sources,tests)))
ARCHIVES := $(BUILD)/libapp.a $(BUILD)/libpawl.a

all: $(BUILD)/pawl
drivers: $(DRIVERS)

# Each of these files changes only when its text does, and so rebuilds what depends on the text.
$(BUILD)/flags: export TEXT = $(CC) $(PAWL_CFLAGS) $(CFLAGS) $(LDFLAGS) $(LDLIBS)
$(BUILD)/simd-flags: export TEXT = $(foreach isa,$(ISAS),$(ISA_FLAGS_$(isa))) $(SIMD_CFLAGS)
$(BUILD)/sources: export TEXT = $(filter-out $(CUDA_LEFT_OUT),$(filter %.c,$(C_FILES))) $(BORROW)
$(BUILD)/flags $(BUILD)/simd-flags $(BUILD)/sources: libraries
	mkdir -p $(@D)
	printf '%s\n' "$$TEXT" | cmp -s - $@ || printf '%s\n' "$$TEXT" > $@

libraries:
	pkg-config --print-errors --short-errors --exists $(PACKAGES) || \
		{ echo '`make setup` installs what is missing.' >&2; exit 1; }

# A test's own code runs too briefly to repay -O3.
level = $(if $(and $(filter -O3,$(CFLAGS)),$(filter test_%,$(<F))),-O1)

$(BUILD)/obj/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(call announce,CC)
	$(CC) $(PAWL_CFLAGS) $(CFLAGS) $(level) -MMD -MP -c $< -o $@

define isa_rule
$(BUILD)/obj/%.$(1).o: %.c $(BUILD)/flags $(BUILD)/simd-flags
	@mkdir -p $$(@D)
	$$(call announce,CC)
	$$(CC) $$(PAWL_CFLAGS) $$(CFLAGS) $$(ISA_FLAGS_$(1)) $$(SIMD_CFLAGS) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

$(BUILD)/obj/server/web/web.o: $(wildcard server/web/*)

$(BUILD)/libpawl.a: $(LIB_OBJECTS)
$(BUILD)/libapp.a: $(APP_OBJECTS)
$(ARCHIVES): $(BUILD)/sources
	$(call announce,AR)
	$(RM) $@ && $(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/pawl $(BUILD)/drivers/scripted: $(CLI_OBJECTS) $(ARCHIVES)
$(BUILD)/drivers/scripted: private LDLIBS += \
	-Wl,--wrap=pawl_engine_create,--wrap=edits_write,--wrap=edits_most
$(BUILD)/unit-tests: $(TEST_OBJECTS) $(ARCHIVES)
$(BUILD)/unit-tests: private LDLIBS += -lcriterion
$(DRIVERS): $(BUILD)/drivers/%: $(BUILD)/obj/tests/drivers/%.o $(ARCHIVES)
$(BUILD)/pawl $(BUILD)/unit-tests $(DRIVERS):
	@mkdir -p $(@D)
	$(call announce,LD)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

include tests/emulated/emulated.mk
include tests/faults/faults.mk

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# ---- Using ----

help: export TEXT = $(HELP)
help:
	echo "$$TEXT"

SET_UP_BUILD = build $(if $(filter 0,$(CURL)),,curl)

setup:
	tools/setup.sh $(SET_UP_BUILD)

# A task builds in a second make, which sees the packages that set-up has just installed.
run: setup
	$(MAKE) all
	tools/serve.sh $(BUILD)/pawl '$(MODEL)' $(ARGS)

include tools/packaging/packaging.mk

clean:
	$(RM) -r $(BUILD)

# ---- Testing ----

# A copy of the requirements marks the environment as complete.
PYTHON_ENV := $(VENV)/requirements.txt
$(PYTHON_ENV): tests/requirements.txt
	tools/setup.sh python
	echo 'Installing the packages of $< into $(VENV)'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-deps $(PIP_ARGS) --requirement $<
	cp $< $@

test-programs: all $(BUILD)/unit-tests drivers gpusim

# Both suites on one build, with no set-up. The second runs even if the first fails.
check: test-programs
	$(BUILD)/unit-tests $(CRITERION_ARGS); status=$$?; \
	PAWL_BUILD=$(BUILD) $(VENV)/bin/pytest -q -m 'not long' $(PYTEST_ARGS) && exit $$status

setup-tests: setup
	tools/setup.sh test mpi
	$(MAKE) $(PYTHON_ENV)

test: setup-tests
	$(MAKE) check

test-long: setup-tests
	tools/setup.sh clang browser arm emulators
	+MAKE='$(MAKE)' tools/test_long.sh $(BUILD) $(VENV)

bench-peers: setup
	tools/setup.sh peers
	$(MAKE) all $(PYTHON_ENV)
	$(VENV)/bin/python -m bench.peers --pawl $(BUILD)/pawl $(addprefix --peer ,$(PEERS)) $(ARGS)

bench-replay: setup
	$(MAKE) all $(PYTHON_ENV)
	$(VENV)/bin/python -m bench.prediction --pawl $(BUILD)/pawl $(ARGS)

bench-ranks: setup
	tools/setup.sh mpi
	$(MAKE) all $(PYTHON_ENV)
	$(VENV)/bin/python -m bench.ranks --pawl $(BUILD)/pawl $(ARGS)

bench-limits: setup
	$(MAKE) $(BUILD)/drivers/cost $(PYTHON_ENV)
	$(VENV)/bin/python -m bench.limits --driver $(BUILD)/drivers/cost $(ARGS)

soak: setup
	$(MAKE) all $(PYTHON_ENV)
	$(VENV)/bin/python -m bench.soak --pawl $(BUILD)/pawl $(ARGS)

gpu-bundle: setup
	$(if $(NVCC),,echo 'There is no nvcc, so there is no CUDA back end to check.' >&2; exit 1)
	tools/setup.sh test
	$(MAKE) all $(BUILD)/unit-tests
	tools/gpu_bundle.sh $(BUILD) $(BUILD)/gpu-bundle

gpu-check: gpu-bundle
	$(BUILD)/gpu-bundle/gpu-check --out $(BUILD)/gpu-report $(ARGS)

include tests/fuzz/fuzz.mk

# ---- Checking the source ----

TIDY := $(addprefix tidy/,$(filter %.c, \
	$(filter-out $(if $(NVCC),,$(CUDA_LEFT_OUT)) $(GPUSIM_LEFT_OUT),$(C_FILES))))
# The analyzer roams over a large heap, and is faster with it in huge pages.
TIDY_COMMAND = GLIBC_TUNABLES=glibc.malloc.hugetlb=1 \
	clang-tidy --quiet $* -- $(PAWL_CFLAGS) -fno-caret-diagnostics

tidy: $(TIDY)
$(filter-out tidy/kernels/cpu/simd/%,$(TIDY)): tidy/%:
	$(TIDY_COMMAND) $(if $(filter examples/%,$*),-Iruntime)
$(filter tidy/kernels/cpu/simd/%,$(TIDY)): tidy/%:
	$(foreach isa,$(ISAS),$(TIDY_COMMAND) $(ISA_FLAGS_$(isa)) &&) true

# The files that have code for Arm alone, and one that includes vec_neon.h. This machine's own
# folders of headers are left out.
TIDY_ARM := $(addprefix tidy-arm/kernels/cpu/,detect.c threads.c simd/isa.c)
tidy: $(TIDY_ARM)
$(TIDY_ARM): private PAWL_CFLAGS := $(filter-out -I/%,$(PAWL_CFLAGS))
$(TIDY_ARM): tidy-arm/%:
	$(TIDY_COMMAND) --target=aarch64-linux-gnu $(ISA_FLAGS_neon)

setup-lint: setup-tests
	tools/setup.sh lint arm

lint: setup-lint
	clang-format --dry-run --Werror $(C_FILES) $(CUDA_FILES)
	$(VENV)/bin/ruff format --quiet --diff
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(VENV)/bin/python -m tools.check_includes $(C_FILES) $(CUDA_FILES)
	echo 'clang-tidy: $(words $(TIDY)) files'
	$(MAKE) --keep-going tidy

format: setup-lint
	clang-format -i $(C_FILES) $(CUDA_FILES)
	$(VENV)/bin/ruff check --quiet --select I --fix
	$(VENV)/bin/ruff format --quiet

.DELETE_ON_ERROR:
.PHONY: $(TASKS) all drivers libraries help test-programs check setup-tests setup-lint \
	tidy $(TIDY) $(TIDY_ARM)
