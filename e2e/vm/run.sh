#!/usr/bin/env bash
# Builds the packages, and tries them on Debian in QEMU. Each VM runs the script of its name. It has no
# network device, and its disk is thrown away. The logs stay in dist/vm/.
#
#   run.sh [bare] [neighbours] [arm64]

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"

[[ $(host_arch) == amd64 ]] || die "the VM test needs an amd64 machine"
((EUID == 0)) || die "building the VM needs root: run the same command with sudo"
(($# > 0)) || set -- bare neighbours arm64
need mmdebstrap:mmdebstrap:mmdebstrap mke2fs:e2fsprogs:e2fsprogs

# gVisor does not run with the five-level page tables of QEMU's emulation.
CPU=max,la57=off
BOOT_OPTIONS='rw quiet mitigations=off systemd.journald.forward_to_console=1'

# The VMs run in Debian's QEMU, not the host's. Before 8.1, QEMU can go on running kernel code that
# another CPU has patched, and the VM then panics with "Oops: int3".
QEMU_PACKAGES='qemu-system-x86,qemu-system-arm'
unpack_qemu() { mmdebstrap --quiet --variant=extract --include="$QEMU_PACKAGES" "$DEBIAN_SUITE" "$1"; }

# pack VERSION ARCH FOLDER puts packages on the test disk.
pack() { PACKAGE_VERSION=$1 packaging/build-packages.sh "$work/test/$3" "$2"; }

# make_disks BASE gives the VM a copy of that system's disk, and a second one with its script and packages.
make_disks() {
	base=$1
	cp --sparse=always "$base/disk" "$work/root.disk"
	cp "e2e/vm/$vm.sh" "$work/test/steps.sh"
	cp -R e2e/vm/lib.sh e2e/example.sh docs "$work/test"
	mke2fs -q -t ext4 -d "$work/test" "$work/test.disk" 1G >/dev/null
}

# emulate QEMU ARGUMENTS... runs until the VM powers off, or panics after udev has loaded pvpanic.
# Software emulation works everywhere.
emulate() {
	local qemu libs
	qemu=$(cached qemu "$DEBIAN_SUITE $QEMU_PACKAGES" unpack_qemu)
	libs=$qemu/usr/lib/x86_64-linux-gnu
	say "Booting the VM $vm. Its console and journal go to $logs/console.log"
	timeout --foreground 1h "$libs/ld-linux-x86-64.so.2" --library-path "$libs" "$qemu/usr/bin/$1" "${@:2}" \
		-L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" -device pvpanic-pci -action panic=exit-failure \
		-accel tcg -smp 2 -m 4G -nodefaults -nic none -display none -kernel "$base/kernel" \
		-chardev "file,id=console,path=$logs/console.log,append=on" </dev/null 2>&1 | tee -a "$logs/steps.log" ||
		die "the VM $vm did not start, panicked or ran for an hour: see $logs"
}

# boot_amd64 CPU [BOOT_OPTIONS]
boot_amd64() {
	emulate qemu-system-x86_64 -cpu "$1" -initrd "$base/initrd" -serial chardev:console -serial stdio \
		-append "root=/dev/vda console=ttyS0 systemd.mask=serial-getty@ttyS0.service $BOOT_OPTIONS ${2:-}" \
		-drive "file=$work/root.disk,format=raw,if=virtio,cache=unsafe" -drive "file=$work/test.disk,format=raw,if=virtio"
}

try_bare() {
	local base
	base=$(cached vm-base "$DEBIAN_SUITE $(<e2e/vm/build-base.sh)" e2e/vm/build-base.sh)
	FORMATS=deb pack 1.0.0 amd64 old
	FORMATS=deb PACKAGES=llm-sandbox pack 1.0.1 amd64 new
	make_disks "$base"
	boot_amd64 $CPU
}

try_neighbours() {
	local base released
	base=$(cached vm-neighbours "$DEBIAN_SUITE $(cat e2e/vm/build-{base,neighbours}.sh)" e2e/vm/build-neighbours.sh)
	released=$(e2e/released.sh packages)
	cp -R "$released" "$work/test/old"
	PACKAGES=llm-sandbox pack 1.0.1 amd64 new
	make_disks "$base"
	boot_amd64 $CPU security=selinux
	boot_amd64 $CPU,bmi2=off security=selinux # As after a change to an older instance type.
}

try_arm64() {
	local base
	base=$(cached vm-arm64 "$DEBIAN_SUITE $(<e2e/vm/build-arm64.sh)" e2e/vm/build-arm64.sh)
	FORMATS=deb PACKAGES=llm-sandbox pack 1.0.0 arm64 new
	cp "$base/image.tar" "$work/test"
	make_disks "$base"
	emulate qemu-system-aarch64 -machine virt -cpu neoverse-n1 -serial chardev:console \
		-chardev stdio,id=steps -device virtio-serial-pci -device virtconsole,chardev=steps \
		-append "root=/dev/nvme0n1 rootwait console=ttyAMA0 systemd.getty_auto=no systemd.firstboot=no $BOOT_OPTIONS" \
		-drive "file=$work/root.disk,format=raw,if=none,id=root,cache=unsafe" -device nvme,serial=root,drive=root \
		-drive "file=$work/test.disk,format=raw,if=virtio"
}

cd "$REPO"
for vm; do
	[[ $vm =~ ^(bare|neighbours|arm64)$ ]] || die "there is no VM $vm: name bare, neighbours or arm64"
	logs=$REPO/dist/vm/$vm work=$REPO/dist/vm/$vm/work
	rm -rf "$logs"
	mkdir -p "$work/test"
	trap 'rm -rf "$work"' EXIT
	"try_$vm"
	rm -rf "$work"
	grep -q '^All steps passed' "$logs/steps.log" || die "the VM $vm did not pass: see $logs"
done
