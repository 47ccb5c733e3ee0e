#!/usr/bin/env bash
# Installs the system packages that a suite of tests needs, where they are missing.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# need_server is `need` for one server, of which the tests run their own. Debian's package would also
# serve a port, now and at every boot, unless the unit is masked while it installs.
need_server() (
	name=${1%%:*}
	if ! have "$name" && ((EUID == 0)) && have apt-get && [[ -d /run/systemd/system ]]; then
		systemctl mask --runtime --quiet "$name.service"
		trap 'systemctl unmask --runtime --quiet "$name.service"; systemctl disable --quiet "$name.service"' EXIT
	fi
	# Without systemd, the package starts nothing in runlevel 1.
	RUNLEVEL=1 need "$1"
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
	need_server nginx:nginx:nginx-core
	need_server prometheus:prometheus:prometheus
	need promtool:promtool:prometheus
	need_pip
	need /usr/bin/aws:awscli:awscli2
	need mypy:mypy:python3-mypy
	# The tests have no network, so Go and apt must fetch what these need now.
	"$REPO/e2e/released.sh" programs >/dev/null
	cached_runtime_licenses "$(host_arch)" >/dev/null
	"$REPO/e2e/coding-image.sh" >/dev/null
	"$REPO/e2e/e2b-sdks.sh" >/dev/null
	"$REPO/packaging/helm.sh" version >/dev/null
	;;
builds)
	need ip:iproute2:iproute curl:curl:curl nft:nftables:nftables pkill:procps:procps-ng python3:python3:python3 skopeo:skopeo:skopeo
	need_server docker-registry:docker-registry:docker-distribution
	;;
*) die "usage: $0 unit|e2e|builds" ;;
esac
