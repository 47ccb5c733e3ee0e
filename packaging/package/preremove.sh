#!/bin/sh
# Ends every session at a removal, which dpkg calls "remove" and rpm "0". An upgrade keeps them.
set -e

case $1 in
remove) ;;
0) systemctl --quiet disable llm-sandbox.service || true ;;
*) exit 0 ;;
esac
[ -d /run/systemd/system ] || exit 0

# As the daemon does, and so that no .env of the caller's names another state folder.
cd /
# rpm may give this script a network and mounts of its own. `make uninstall` may meet the first release, which has only this path.
on_host() { nsenter --target 1 --mount --net /usr/lib/llm-sandbox/llm-sandbox "$@"; }

systemctl stop llm-sandbox.socket llm-sandbox-admin.socket
# The daemon would wait for calls whose sessions are about to end.
systemctl stop --no-block llm-sandbox.service
systemctl kill --signal=KILL llm-sandbox.service 2>/dev/null || true
systemctl stop llm-sandbox.service llm-sandbox-expire.timer llm-sandbox-expire.service

systemctl start llm-sandbox-containerd.service || true
if ! on_host clean --all; then
	echo "llm-sandbox: killing the sandboxes instead; a reboot clears any mount that they leave" >&2
	systemctl kill --signal=KILL llmsandbox.slice llm-sandbox-containerd.service || true
	on_host network remove || true
fi
systemctl stop llm-sandbox-containerd.service llmsandbox.slice
systemctl reset-failed 'llm-sandbox*' 'llmsbx-*'
