#!/usr/bin/env bash
# Installs the system packages that a suite of tests needs, where they are missing.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

case ${1:-} in
unit)
	need gcc:gcc:gcc python3:python3:python3
	# The race detector links against the C library.
	if [[ ! -e /usr/include/stdlib.h ]] && have apt-get; then
		apt_install libc6-dev
	fi
	;;
e2e) need ip:iproute2:iproute curl:curl:curl nft:nftables:nftables iptables:iptables:iptables-nft ;;
*) die "usage: $0 unit|e2e" ;;
esac
