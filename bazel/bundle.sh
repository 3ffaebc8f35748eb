#!/usr/bin/env bash
# bundle.sh DIR FILE...: installs programs and shared libraries into DIR, with the libraries of the
# toolchain that they need, so that DIR runs anywhere with glibc 2.28 or later.
set -euo pipefail
bundle=$1
shift
mkdir -p "$bundle"/{bin,lib,include}

# Through a rename, because a running program cannot be overwritten.
place() {
  local copy
  copy=$(mktemp "$bundle/.part.XXXXXX")
  install -m755 "$1" "$copy"
  "$STRIP" --strip-debug "$copy"
  # shellcheck disable=SC2016 # the loader expands $ORIGIN
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$copy"
  mv "$copy" "$bundle/$2/$(basename "$1")"
}

for file in "$@"; do
  if [[ $file == *.so ]]; then place "$file" lib; else place "$file" bin; fi
done
ldd "$@" | awk -v prefix="$CONDA_PREFIX/" 'index($3, prefix) == 1 && !seen[$1]++ {print $3}' |
  while read -r library; do
    [[ $bundle/lib/$(basename "$library") -nt $CONDA_PREFIX/.complete ]] || place "$library" lib
  done
install -m644 kernels/capi/tokendraw.h "$bundle/include"
