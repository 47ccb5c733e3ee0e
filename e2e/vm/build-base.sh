#!/usr/bin/env bash
# Builds a bare Debian with systemd into a new folder: root, its disk, kernel and initrd. At each boot it
# mounts its second disk on /test and runs /test/steps.sh, with the output on the second serial port.
#
#   build-base.sh [PACKAGE,...] DEST

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"

(($# == 1 || $# == 2)) || die "usage: $0 [PACKAGE,...] DEST"
packages=systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,nftables,iproute2,procps,curl,jq
if (($# == 2)); then
	packages+=,$1
	shift
fi
need mmdebstrap:mmdebstrap:mmdebstrap mke2fs:e2fsprogs:e2fsprogs
root=$1/root
mkdir -p "$root"

say "Bootstrapping Debian $DEBIAN_SUITE for the VM"
# The VM can download nothing, so it has nftables, which the package depends on, from the start.
mmdebstrap --quiet --variant=apt "$DEBIAN_SUITE" "$root" --include="$packages"

echo test-vm >"$root/etc/hostname"
: >"$root/etc/resolv.conf"
mkdir "$root/test"
cat >"$root/etc/systemd/system/test.service" <<'UNIT'
[Unit]
After=multi-user.target

[Service]
ExecStartPre=mount /dev/vdb /test
ExecStart=/test/steps.sh
StandardOutput=file:/dev/ttyS1
UNIT
systemctl --quiet --root "$root" add-wants multi-user.target test.service
systemctl --quiet --root "$root" mask apt-daily.timer apt-daily-upgrade.timer

cp "$root"/boot/vmlinuz-* "$1/kernel"
cp "$root"/boot/initrd.img-* "$1/initrd"
mke2fs -q -t ext4 -d "$root" "$1/disk" 12G
