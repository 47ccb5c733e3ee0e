#!/usr/bin/env bash
# Builds the .deb packages, boots Debian in QEMU, and has it run steps.sh. The VM has no network
# device, and its disk is thrown away. The logs stay in dist/vm/.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"

[[ $(host_arch) == amd64 ]] || die "the VM test needs an amd64 machine"
((EUID == 0)) || die "building the VM needs root: run the same command with sudo"
need qemu-system-x86_64:qemu-system-x86:qemu-system-x86-core mke2fs:e2fsprogs:e2fsprogs

cd "$REPO"
base=$(cached vm-base "$DEBIAN_SUITE $(<e2e/vm/build-base.sh)" e2e/vm/build-base.sh)
logs=$REPO/dist/vm
rm -rf "$logs"
mkdir -p "$logs"
work=$(mktemp -d "$logs/work.XXXXXX")
trap 'rm -rf "$work"' EXIT

export FORMATS=deb
PACKAGE_VERSION=1.0.0 packaging/build-packages.sh "$work/test/old" amd64
PACKAGE_VERSION=1.0.1 PACKAGES=llm-sandbox packaging/build-packages.sh "$work/test/new" amd64
cp e2e/vm/{steps,lib}.sh "$work/test"
mke2fs -q -t ext4 -d "$work/test" "$work/test.disk" 1G >/dev/null

say "Booting the VM; this takes about 15 minutes. Its console and journal go to $logs/console.log"
# Software emulation works everywhere. gVisor does not run with its five-level page tables.
TMPDIR=$work timeout --foreground 1h qemu-system-x86_64 -accel tcg -cpu max,la57=off -smp 2 -m 4G \
	-nodefaults -nic none -display none -snapshot \
	-kernel "$base/kernel" -initrd "$base/initrd" \
	-append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.journald.forward_to_console=1 systemd.mask=serial-getty@ttyS0.service' \
	-drive "file=$base/disk,format=raw,if=virtio" -drive "file=$work/test.disk,format=raw,if=virtio" \
	-serial "file:$logs/console.log" -serial stdio </dev/null | tee "$logs/steps.log"

grep -q '^All steps passed' "$logs/steps.log" || die "the VM test did not pass: see $logs"
