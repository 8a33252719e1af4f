#!/usr/bin/env bash
# Usage: bundle.sh ARCHIVE "PACKAGES" "CFLAGS" "LIBS" [PIP PYTHON_VERSION]
# Packs what `make gpu-check` needs on a machine with no network: the headers of those Debian packages, the libraries
# in LIBS with all that they load, and if asked, wheels for that version of Python.
set -euo pipefail
archive=$1 packages=$2 cflags=$3 libs=$4 pip=${5-} python_version=${6-}
limit_bytes=40000000 # for the source and a bundle without wheels, which travel together
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir "$root/lib"

# shellcheck disable=SC2086 # a list of words
dpkg-query --listfiles $packages | grep -E '^/usr/include/.*\.h$' | xargs cp --dereference --parents -t "$root"
folders="/usr/include /usr/include/$(cc -print-multiarch) $(grep -oE '/usr/include/[^ ]+' <<<"$cflags" | xargs)"
echo "BUNDLE_INCLUDES := $folders" >"$root/bundle.mk"
names=$(tr ' ' '\n' <<<"$libs" | sed -n 's/^-l//p' | grep -vxE 'm|dl|rt|pthread' | xargs)
echo "BUNDLE_LIBRARIES := $names" >>"$root/bundle.mk"

# The C and C++ runtimes stay the machine's own, which its CUDA libraries use too.
runtimes='/(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|mvec|gcc_s|stdc\+\+)\.so.*)$'
for name in $names; do
    library=$(cc -print-file-name="lib$name.so")
    soname=$(objdump -p "$library" | awk '$1 == "SONAME" { print $2 }')
    cp --dereference "$library" "$root/lib/$soname"
    ln -s "$soname" "$root/lib/lib$name.so"
    ldd "$library" | awk '$3 ~ /^\// { print $3 }' | { grep -vE "$runtimes" || true; } |
        xargs --no-run-if-empty cp --dereference -t "$root/lib"
done

# At the versions that the parity tests use. NumPy and PyTorch are the machine's.
pin() { "$pip" freeze | grep -iE "^$1=="; }
if [ -n "$pip" ]; then
    download=("$pip" download --quiet --only-binary=:all: --python-version "$python_version" --dest "$root/wheels")
    for glibc in 2014 _2_17 _2_27 _2_28; do download+=(--platform "manylinux${glibc}_$(uname -m)"); done
    "${download[@]}" "$(pin transformers)" psutil pytest pytest-timeout
    "${download[@]}" --no-deps "$(pin accelerate)" "$(pin peft)"
    rm "$root"/wheels/numpy-*
fi

tar --create --use-compress-program 'xz -2 -T0' --file "$archive" -C "$root" .
bytes=$(du --bytes --total --exclude=__pycache__ "$archive" docs jobs migrations runtime server tests web | tail -1 | cut -f1)
echo "$archive and the source: $((bytes / 1000000)) MB"
if [ -z "$pip" ] && [ "$bytes" -gt $limit_bytes ]; then
    echo "That is over the limit of $((limit_bytes / 1000000)) MB." >&2
    exit 1
fi
