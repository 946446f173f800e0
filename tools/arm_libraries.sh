#!/bin/sh
# Usage: tools/arm_libraries.sh
# Prints a folder that has Debian's arm64 builds of pawl's libraries, downloading them the first
# time. apt works on lists of its own and installs nothing: adding arm64 to the system would force
# its native libraries to the same versions.
set -eu

folder=${XDG_CACHE_HOME:-$HOME/.cache}/pawl/arm64
packages='libjansson-dev libpcre2-dev libutf8proc-dev'

if [ ! -d "$folder" ]; then
    echo "Unpacking the arm64 builds of these into $folder: $packages" >&2
    mkdir -p "${folder%/*}"
    work=$(mktemp -d "$folder.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    mkdir -p lists/partial
    apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache=$work"
    apt="$apt -o Dir::State::Lists=$work/lists -o Dir::State::Status=/dev/null"
    apt="$apt -o APT::Sandbox::User=$(id -un)"
    $apt update >&2 || true # the other sources may have it all
    $apt download $packages >&2
    for deb in *.deb; do dpkg-deb --extract "$deb" root; done
    mv -T root "$folder"
fi
echo "$folder"
