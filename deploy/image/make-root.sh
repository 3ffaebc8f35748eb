#!/bin/bash
# Assembles the image's whole file system from a bundle and the glibc of this Debian system.
set -euo pipefail
umask 022

if [[ $# -ne 2 ]]; then
  echo "usage: $0 BUNDLE NEW_DIRECTORY" >&2
  exit 2
fi
bundle=$1 root=$2
if [[ ! -x $bundle/bin/tokendraw-server ]]; then
  echo "$0: $bundle has no bin/tokendraw-server; make a bundle with ./dev bundle DIR" >&2
  exit 1
fi

mkdir "$root"
mkdir -p "$root"/{dev,etc/ld.so.conf.d,lib64,opt/tokendraw/bin,proc,run,sys,tmp}
mkdir -p "$root"/{usr/bin,usr/share/doc/libc6,var/lib/dpkg/status.d}
chmod 1777 "$root/tmp"

cp "$bundle"/bin/{tokendraw,tokendraw-server} "$root/opt/tokendraw/bin"
cp -R "$bundle"/{lib,share} "$root/opt/tokendraw"
# The in-process library and its bindings are for decoders; neither program loads them.
rm -f "$root"/opt/tokendraw/lib/{libtokendraw.so*,tokendraw_binding.*}
chmod -R u=rwX,go=rX "$root/opt/tokendraw"

# What the bundle needs of glibc, and what the GPU driver will when the runtime mounts it.
libraries=usr/lib/x86_64-linux-gnu
mkdir -p "$root/$libraries"
cp /$libraries/{ld-linux-x86-64.so.2,libc.so.6,libm.so.6} "$root/$libraries"
cp /$libraries/{libdl.so.2,libpthread.so.0,libresolv.so.2,librt.so.1} "$root/$libraries"
ln -s usr/lib "$root/lib"
ln -s "../$libraries/ld-linux-x86-64.so.2" "$root/lib64"

# NVIDIA's container toolkit registers the driver only where it finds a loader cache to update.
echo 'include /etc/ld.so.conf.d/*.conf' >"$root/etc/ld.so.conf"
/sbin/ldconfig -r "$root"

echo 'tokendraw:x:65532:65532::/nonexistent:/sbin/nologin' >"$root/etc/passwd"
echo 'tokendraw:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

# Vulnerability scanners learn from these which glibc this is.
cp /etc/{debian_version,os-release} "$root/etc"
dpkg-query --status libc6:amd64 >"$root/var/lib/dpkg/status.d/libc6"
cp /usr/share/doc/libc6/copyright "$root/usr/share/doc/libc6"
