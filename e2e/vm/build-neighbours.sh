#!/usr/bin/env bash
# Is build-base.sh with Docker, ufw, firewalld, rpm and SELinux's policy. The first three are off until a step starts them.
#
#   build-neighbours.sh DEST

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../../packaging/lib.sh"

(($# == 1)) || die "usage: $0 DEST"
root=$1/root
"$(dirname "$0")/build-base.sh" docker.io,docker-cli,ufw,firewalld,rpm,selinux-policy-default,policycoreutils,busybox-static,bash-static "$1"
systemctl --quiet --root "$root" disable docker.service docker.socket containerd.service firewalld.service ufw.service
# Under SELinux, systemd starts a program unconfined only if it has the label bin_t.
sed -i 's|mount /dev/vdb|mount -o context=system_u:object_r:bin_t:s0 /dev/vdb|' "$root/etc/systemd/system/test.service"
chroot "$root" setfiles -F /etc/selinux/default/contexts/files/file_contexts /
rm "$1/disk"
mke2fs -q -t ext4 -d "$root" "$1/disk" 12G
rm -r "$root"
