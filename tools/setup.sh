#!/bin/sh
# Usage: tools/setup.sh GROUP...
# Installs those packages of each group that are missing, after saying which. Where it cannot, it
# names them and fails, unless pawl can do without them.
set -eu

missing=

# need PACKAGE COMMAND...: the Debian package is missing if the command fails.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

find_missing() {
    case $1 in
    build)
        compiler=${CC:-cc}
        need build-essential command -v "${compiler%% *}"
        need pkg-config command -v pkg-config
        need libjansson-dev pkg-config --exists jansson
        need libpcre2-dev pkg-config --exists libpcre2-8
        need libutf8proc-dev pkg-config --exists libutf8proc
        ;;
    curl)
        need 'libcurl4-openssl-dev ca-certificates' pkg-config --exists libcurl
        ;;
    test)
        need libcriterion-dev pkg-config --exists criterion
        need openssl command -v openssl
        ;;
    mpi)
        need openmpi-bin command -v mpirun
        need iproute2 command -v ip
        ;;
    python)
        need 'python3 python3-venv' python3 -c 'import ensurepip, venv'
        ;;
    lint)
        need clang-format command -v clang-format
        need clang-tidy command -v clang-tidy
        ;;
    clang)
        need clang command -v clang
        ;;
    fuzz)
        need libclang-rt-dev \
            sh -c 'ls "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer*.a'
        need llvm command -v llvm-symbolizer
        ;;
    browser)
        need 'chromium fonts-dejavu-core' command -v chromium
        ;;
    arm)
        need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
        [ "$(uname -m)" = aarch64 ] || need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
        ;;
    emulators)
        need qemu-user command -v qemu-aarch64
        need libsimde-dev test -e /usr/include/simde/x86/avx512.h
        ;;
    deb)
        need dpkg-dev command -v dpkg-shlibdeps
        ;;
    peers)
        need cmake command -v cmake
        need g++ command -v c++
        ;;
    *)
        echo "$0: there is no group $1" >&2
        exit 2
        ;;
    esac
}

install_missing() {
    command -v apt-get >/dev/null || return 1
    as_root=
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null || return 1
        as_root=sudo
    fi
    echo "Installing with ${as_root:+sudo }apt-get:$missing"
    # One source that cannot be reached fails the update, and the others may still have it all.
    $as_root apt-get update -qq || true
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends --no-remove $missing >/dev/null
}

for group in "$@"; do
    [ "$group" = curl ] || find_missing "$group"
done
required=$missing
case " $* " in *" curl "*) find_missing curl ;; esac

if [ -z "$missing" ] || install_missing; then exit 0; fi
echo "Please install these packages, or what your system calls them:$missing" >&2
[ -z "$required" ] || exit 1
echo "Going on without libcurl: this build will not download models." >&2
