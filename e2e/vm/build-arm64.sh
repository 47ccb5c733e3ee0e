#!/usr/bin/env bash
# Is build-base.sh for arm64, and adds image.tar, a small image with Python. This machine cannot run arm64's programs,
# so the packages are unpacked but not configured. The kernel needs no initrd for an NVMe disk.
#
#   build-arm64.sh DEST

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"

(($# == 1)) || die "usage: $0 DEST"
need mmdebstrap:mmdebstrap:mmdebstrap mke2fs:e2fsprogs:e2fsprogs depmod:kmod:kmod
root=$1/root image=$1/image

# unpack PACKAGE,... DEST
unpack() {
	say "Unpacking Debian $DEBIAN_SUITE for arm64"
	mmdebstrap --quiet --variant=extract --architectures=arm64 \
		--include="base-files,base-passwd,bash,dash,coreutils,grep,sed,mawk,procps,util-linux,$1" "$DEBIAN_SUITE" "$2"
	ln -s mawk "$2/usr/bin/awk"
	cp "$2/usr/share/base-passwd/passwd.master" "$2/etc/passwd"
	cp "$2/usr/share/base-passwd/group.master" "$2/etc/group"
	: >"$2/etc/resolv.conf"
	echo test-vm >"$2/etc/hostname"
}

mkdir -p "$image"
unpack python3 "$image/root"
tar -C "$image/root" -cf "$image/layer.tar" .
printf '{"os":"linux","architecture":"arm64","rootfs":{"type":"layers","diff_ids":["sha256:%.64s"]}}' \
	"$(sha256sum <"$image/layer.tar")" >"$image/config.json"
echo '[{"Config":"config.json","RepoTags":["small:latest"],"Layers":["layer.tar"]}]' >"$image/manifest.json"
tar -C "$image" -cf "$1/image.tar" manifest.json config.json layer.tar

unpack systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-arm64,nftables,iproute2,curl,jq,dpkg,tar,diffutils,findutils,hostname,libc-bin,mount "$root"
depmod --basedir "$root" "$(basename "$root"/usr/lib/modules/*)"
mkdir -p "$root/test" "$root/var/lib/dpkg"
cat >"$root/etc/systemd/system/test.service" <<'UNIT'
[Unit]
Requires=dev-vda.device dev-hvc0.device
After=multi-user.target dev-vda.device dev-hvc0.device

[Service]
ExecStartPre=mount /dev/vda /test
ExecStart=/test/steps.sh
StandardOutput=file:/dev/hvc0
UNIT
systemctl --quiet --root "$root" add-wants multi-user.target test.service
# With an empty id, systemd does not take this for a first boot, at which it would enable every unit.
: >"$root/etc/machine-id"

cp "$root"/boot/vmlinuz-* "$1/kernel"
mke2fs -q -t ext4 -d "$root" "$1/disk" 12G
rm -r "$root" "$image"
