#!/usr/bin/env bash
# Installs the system packages that a suite of tests needs, where they are missing.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# The tests run an nginx of their own. Debian's package would also serve port 80, now and at every
# boot, unless the unit is masked while it installs.
need_nginx() (
	if ! have nginx && ((EUID == 0)) && have apt-get && [[ -d /run/systemd/system ]]; then
		systemctl mask --runtime --quiet nginx.service
		trap 'systemctl unmask --runtime --quiet nginx.service; systemctl disable --quiet nginx.service' EXIT
	fi
	# Without systemd, the package starts nothing in runlevel 1.
	RUNLEVEL=1 need nginx:nginx:nginx-core
)

# The Python client is installed with no index, so what builds it must be there already.
need_pip() {
	/usr/bin/python3 -c 'import setuptools, wheel, pip' 2>/dev/null && return
	((EUID == 0)) || die "missing Python's pip, setuptools or wheel: install them, or run this once with sudo"
	if have apt-get; then
		apt_install python3-{pip,setuptools,wheel}
	else
		dnf install -y python3-{pip,setuptools,wheel} >&2
	fi
}

case ${1:-} in
unit)
	need gcc:gcc:gcc python3:python3:python3
	# The race detector links against the C library.
	if [[ ! -e /usr/include/stdlib.h ]] && have apt-get; then
		apt_install libc6-dev
	fi
	;;
e2e)
	need ip:iproute2:iproute curl:curl:curl nft:nftables:nftables iptables:iptables:iptables-nft jq:jq:jq
	need chromium:chromium:chromium taskset:util-linux:util-linux
	need node:nodejs:nodejs npm:npm:npm
	need_nginx
	need_pip
	need mypy:mypy:python3-mypy
	# The tests have no network, so Go and apt must fetch what these need now.
	"$REPO/e2e/released.sh" programs >/dev/null
	"$REPO/e2e/coding-image.sh" >/dev/null
	"$REPO/e2e/e2b-sdks.sh" >/dev/null
	"$REPO/packaging/helm.sh" version >/dev/null
	;;
*) die "usage: $0 unit|e2e" ;;
esac
