# Installing, and packing for other machines. docs/install.md says more.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
OBJCOPY ?= objcopy
VERSION := $(shell sed -n 's/.*define PAWL_VERSION "\(.*\)"/\1/p' runtime/pawl.h)

# Its number never changes, since every release keeps the interface of the earlier ones.
SONAME := libpawl.so.1

PUBLIC := $(BUILD)/public
HEADERS := base/pawl_error.h runtime/pawl.h runtime/pawl_policy.h

# The folder is made early, so that it is the user's even if `sudo make install` fills it.
all: | $(PUBLIC)
$(PUBLIC):
	mkdir -p $@

# Both libraries export only pawl_*, so that their inner names cannot clash with a program's.
$(PUBLIC)/pawl.o: $(BUILD)/libpawl.a | $(PUBLIC)
	$(LD) -r --whole-archive $< -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='pawl_*' $@

$(PUBLIC)/libpawl.a: $(PUBLIC)/pawl.o
	$(RM) $@ && $(AR) qcs $@ $<

# It is never unloaded: it leaves a handler with atexit, and CUDA and MPI cannot be started twice.
$(PUBLIC)/$(SONAME): $(PUBLIC)/pawl.o
	$(call announce,LD)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),-z,nodelete,-Bsymbolic $< $(LDLIBS) -o $@

$(PUBLIC)/pawl.1: tools/packaging/pawl.1.in tools/packaging/man.sh $(BUILD)/pawl | $(PUBLIC)
	$(RM) $@ && tools/packaging/man.sh $(BUILD)/pawl >$@

# Outside /usr, a program is told where the library is, so that it runs without ldconfig.
RUN_PATH = -Wl,-rpath,$${libdir}
define PKG_CONFIG_FILE
prefix=$(PREFIX)
libdir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))

Name: pawl
Description: Inference runtime for hybrid language models
Version: $(VERSION)
Cflags: -I$${prefix}/include
Libs: -L$${libdir} $(if $(filter /usr,$(PREFIX)),,$(RUN_PATH) )-lpawl
Libs.private: $(LDLIBS)
endef

install uninstall: private TO = $(DESTDIR)$(PREFIX)
install uninstall: private TO_LIB = $(DESTDIR)$(LIBDIR)
install uninstall: private COMPLETION = $(TO)/share/bash-completion/completions/pawl
install: private export TEXT = $(PKG_CONFIG_FILE)
install: $(BUILD)/pawl $(addprefix $(PUBLIC)/,libpawl.a $(SONAME) pawl.1)
	case '$(PREFIX)' in [!/]* | *' '*) \
		echo 'PREFIX must be an absolute path with no space, not $(PREFIX)' >&2; exit 1;; esac
	mkdir -p '$(TO)/bin' && [ -w '$(TO)/bin' ] || \
		{ echo 'Cannot write to $(TO). Use sudo, or PREFIX=$$HOME/.local.' >&2; exit 1; }
	install -m 755 -t '$(TO)/bin' $(BUILD)/pawl
	install -D -m 644 -t '$(TO_LIB)' $(PUBLIC)/libpawl.a $(PUBLIC)/$(SONAME)
	ln -sf $(SONAME) '$(TO_LIB)/libpawl.so'
	install -D -m 644 /dev/null '$(TO_LIB)/pkgconfig/pawl.pc'
	printf '%s\n' "$$TEXT" > '$(TO_LIB)/pkgconfig/pawl.pc'
	install -D -m 644 -t '$(TO)/include' $(HEADERS)
	sed -i 's|"base/pawl_error.h"|"pawl_error.h"|' '$(TO)/include/pawl.h'
	install -D -m 644 -t '$(TO)/share/man/man1' $(PUBLIC)/pawl.1
	install -D -m 644 tools/packaging/pawl.bash '$(COMPLETION)'
	install -D -m 644 -t '$(TO)/share/doc/pawl' README.md LICENSE
	install -D -m 644 -t '$(TO)/share/doc/pawl/docs' docs/*
	install -D -m 644 -t '$(TO)/share/doc/pawl/examples' examples/*
	echo 'Installed pawl under $(TO)'

uninstall:
	$(RM) '$(TO)/bin/pawl' '$(TO)/share/man/man1/pawl.1' '$(COMPLETION)' \
		$(foreach file,libpawl.a libpawl.so $(SONAME) pkgconfig/pawl.pc,'$(TO_LIB)/$(file)') \
		$(foreach file,$(notdir $(HEADERS)),'$(TO)/include/$(file)')
	$(RM) -r '$(TO)/share/doc/pawl'
	echo 'Removed pawl from $(TO)'

dist: private ARCHIVE = $(BUILD)/pawl-$(VERSION).tar.gz
dist:
	[ -e .git ] || { echo 'make dist packs the last commit, so it needs a git clone.' >&2; exit 1; }
	git diff --quiet HEAD || echo 'Changes that are not committed are left out.' >&2
	mkdir -p $(BUILD)
	git archive --prefix=pawl-$(VERSION)/ --output $(ARCHIVE) HEAD
	echo 'Wrote $(ARCHIVE)'

deb: setup
	tools/setup.sh deb
	$(MAKE) deb-as-built

deb-as-built:
	+MAKE='$(MAKE)' tools/packaging/deb.sh $(BUILD) $(VERSION)

.PHONY: install uninstall dist deb-as-built
