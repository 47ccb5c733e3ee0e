#!/bin/sh
# dpkg passes "configure" and the previous version, if any. rpm passes the number of versions installed.
set -e

case "$1:${2:-}" in
configure: | 1:) first=true ;;
*) first=false ;;
esac

systemd-sysusers llm-sandbox.conf

token=/etc/llm-sandbox/token
if [ ! -s $token ]; then
	(umask 077 && printf '%s\n' "$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')" >$token)
	echo "llm-sandbox: the API token is in $token"
fi

if $first; then
	systemctl --quiet enable llm-sandbox.service || echo "llm-sandbox: not enabled; is it masked?" >&2
fi

# Without a running systemd this is a machine image being built.
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload

start() {
	# Sessions outlive all three. The daemon stops first, once its calls in flight have finished.
	systemctl try-restart llm-sandbox.service llm-sandbox-containerd.service llm-sandbox-expire.service || return
	if systemctl --quiet is-enabled llm-sandbox.service; then
		systemctl start llm-sandbox.service
	fi
}
start || echo "llm-sandbox did not start: run \`llm-sandbox doctor\` and \`journalctl -u llm-sandbox\`" >&2
