#!/bin/bash
# The image's /usr/local/bin/apt and apt-get. Without capabilities, a package whose scripts add a user
# or change an owner stays half installed, and apt would fail on it at every later install. So this
# removes what the failed call left unfinished, and names the profile in which it would have worked.

apt=/usr/bin/${0##*/}
# The lowest bit is CAP_CHOWN, which only the full profile has.
grep -qs '^CapBnd:.*[02468ace]$' /proc/self/status || exec "$apt" "$@"

hint() { echo "hint: $1: create the session with profile \"full\"" >&2; }

# packages STATES lists the packages whose wanted and actual state, as `dpkg -l` shows them, match.
packages() {
	dpkg-query --show --showformat '${db:Status-Abbrev} ${binary:Package}\n' '*' | sed -n "s/^$1. //p"
}

if ((EUID != 0)); then
	"$apt" "$@" && exit
	status=$?
	hint "only root can change packages, and this session cannot become root"
	exit "$status"
fi

present=$(packages '.[^nc]')
"$apt" "$@" && exit
status=$?
# A package that was there before stays, even if its upgrade failed.
mapfile -t unfinished < <(packages 'i[ncHUF]' | grep -vxF "$present")
if ((${#unfinished[@]} > 0)); then
	echo "Removing what could not be installed: ${unfinished[*]}" >&2
	dpkg --remove --force-remove-reinstreq "${unfinished[@]}" >/dev/null
	hint "this session cannot add users or change a file's owner, as some packages must"
fi
exit "$status"
