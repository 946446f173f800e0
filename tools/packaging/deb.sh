#!/bin/sh
# Usage: tools/packaging/deb.sh BUILD VERSION
# Packs what `make install` installs as BUILD/pawl_VERSION_ARCHITECTURE.deb. It needs no root.
set -eu
umask 022

build=$1 version=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/pawl
libraries=/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
architecture=$(dpkg --print-architecture)
package=$build/pawl_${version}_$architecture.deb

${MAKE:-make} install BUILD="$build" DESTDIR="$root" PREFIX=/usr LIBDIR="$libraries" >/dev/null
strip --strip-unneeded "$root/usr/bin/pawl" "$root$libraries/libpawl.so.1"
strip --strip-debug --enable-deterministic-archives "$root$libraries/libpawl.a"
gzip -9n "$root/usr/share/man/man1/pawl.1"
mv "$root/usr/share/doc/pawl/LICENSE" "$root/usr/share/doc/pawl/copyright"
ln -s copyright "$root/usr/share/doc/pawl/LICENSE"

mkdir "$root/DEBIAN"
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
echo "libpawl 1 pawl (>= $version)" >"$root/DEBIAN/shlibs"
(cd "$root" && find usr -type f | LC_ALL=C sort | xargs md5sum >DEBIAN/md5sums)

# dpkg-shlibdeps wants to be in a source package.
: >"$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/pawl" "$root$libraries/libpawl.so.1")

cat >"$root/DEBIAN/control" <<END
Package: pawl
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${depends#shlibs:Depends=}
Recommends: ca-certificates
Suggests: openmpi-bin
Section: science
Priority: optional
Description: inference runtime and server for hybrid language models
 pawl runs language models such as Qwen3.5 on the CPU or on NVIDIA GPUs, and
 serves them over the OpenAI API. The package has the program, the C library
 with its headers, and the manual.
END
dpkg-deb --root-owner-group -Zzstd --build "$root" "$package" >/dev/null
echo "Wrote $package"
