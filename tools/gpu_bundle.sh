#!/bin/sh
# Usage: tools/gpu_bundle.sh BUILD FOLDER
# Fills FOLDER with tools/gpu_check.sh and an archive of what it runs: BUILD's pawl and unit-tests,
# every library that they need but glibc, and the tiny models. Each program holds machine code for
# every GPU, which is large and compresses well.
set -eu

build=$1 folder=$2
staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
mkdir -p "$folder" "$staged/bin" "$staged/lib" "$staged/tests/data"
cp -R tests/data/models "$staged/tests/data"

for program in pawl unit-tests; do
    strip --strip-debug -o "$staged/bin/$program" "$build/$program"
    cat >"$staged/$program" <<'END'
#!/bin/sh
here=$(cd -- "$(dirname -- "$0")" && pwd)
LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$here/bin/${0##*/}" "$@"
END
    chmod +x "$staged/$program"
done

ldd "$staged"/bin/* | awk '$2 == "=>" { print $1, $3 }' | sort -u | while read -r name path; do
    case $name in
    libc.so.* | libm.so.* | libdl.so.* | librt.so.* | libpthread.so.* | libresolv.so.*) ;;
    libanl.so.* | libutil.so.* | ld-linux*) ;;
    *) cp "$path" "$staged/lib/$name" ;;
    esac
done
glibc=$(objdump -p "$staged"/bin/* "$staged"/lib/* | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' |
    sort -V | tail -n 1)

tar -c -C "$staged" . | gzip -3 >"$folder/programs.tar.gz"
sed "s/@GLIBC@/$glibc/" tools/gpu_check.sh >"$folder/gpu-check"
chmod +x "$folder/gpu-check"
echo "$folder has $(du -sm --apparent-size "$folder" | cut -f 1) MiB. Its gpu-check runs on any" \
    "machine with an NVIDIA driver and glibc $glibc or later."
