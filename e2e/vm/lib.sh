# shellcheck shell=bash
# How the steps run, assert and call the API, inside the VM.

[[ $(hostname) == test-vm ]] || {
	echo "this installs packages and reboots: run \`make test-vm\`, which does that in a VM" >&2
	exit 1
}
export DEBIAN_FRONTEND=noninteractive
# shellcheck disable=SC2034 # Read by the steps.
SETTINGS=/etc/llm-sandbox/llm-sandbox.env
# Mocks in a namespace of the VM: one stands for the internet, one for a private network.
PUBLIC=203.0.113.2 PRIVATE=10.77.0.2

# What must outlast a step or a reboot.
STATE=/var/lib/test
TOKEN_FILE=/etc/llm-sandbox/token

# step FUNCTION runs it up to its first failing command. The run goes on, so one boot shows many faults.
step() {
	local began=$SECONDS status
	(
		set -eEo pipefail
		shopt -s inherit_errexit
		trap 'echo "line $LINENO: $BASH_COMMAND" >&2' ERR
		"$1"
	) >"$STATE/output" 2>&1
	status=$?
	if ((status == 0)); then
		echo "ok   $1 ($((SECONDS - began))s)"
	else
		echo "FAIL $1 ($((SECONDS - began))s)" | tee -a "$STATE/failed"
		tail -n 60 "$STATE/output" | sed 's/^/     /'
	fi
	systemd-cat --identifier "$1" <"$STATE/output"
}

finish() {
	cat $STATE/failed 2>/dev/null || echo "All steps passed"
	systemctl poweroff
}

# is WANT GOT
is() {
	[[ $2 == "$1" ]] || {
		echo "got '$2', want '$1'" >&2
		return 1
	}
}

# fails COMMAND... exists because `set -e` ignores a command after "!".
fails() { ! "$@"; }

# eventually COMMAND... waits up to two minutes for it to succeed. It runs in the background, because
# in a condition `set -e` would not end a function at its first failure.
eventually() {
	local deadline=$((SECONDS + 120))
	while :; do
		"$@" &
		wait $! && return
		((SECONDS < deadline)) || return
		sleep 1
	done
}

property() { systemctl show --value --property "$2" "$1"; }

# api METHOD PATH [BODY] prints the reply, and fails unless it is a 200. TOKEN replaces the token.
api() {
	local reply
	reply=$(curl -sS --fail-with-body --max-time 300 -X "$1" "http://127.0.0.1:8900$2" \
		-H "Authorization: Bearer ${TOKEN:-$(head -n 1 $TOKEN_FILE)}" ${3:+--json "$3"}) || {
		echo "$1 $2: $reply" >&2
		return 1
	}
	echo "$reply"
}

# create BODY prints the id of a new session.
create() { api POST /sessions "$1" | jq -r .session_id; }

# call ID COMMAND prints the result, and run only the output.
call() { api POST "/sessions/$1/exec" "$(jq -n --arg command "$2" '{$command, timeout_seconds: 240}')"; }
run() { call "$@" | jq -r '.stdout + .stderr'; }

# refused ID TEXT succeeds if a call on that session gets an error that holds the text.
refused() {
	local error
	! error=$(api GET "/sessions/$1/files/list" 2>&1) && echo "$error" && [[ $error == *"$2"* ]]
}

# scope ID prints the folder of a session's cgroup, and fails if it has none.
scope() { compgen -G "/sys/fs/cgroup/llmsandbox.slice/llmsbx-*-$1.scope"; }

# traces prints the processes, mounts, cgroups, links and rules that llm-sandbox has on the host.
traces() {
	find /proc -maxdepth 2 -name exe -lname '*llm-sandbox*' -printf '%h %l\n' 2>/dev/null || true
	grep llm-sandbox /proc/self/mounts || true
	find /sys/fs/cgroup -type d -name 'llm*'
	ip -oneline link | grep -Ev '^[0-9]+: (lo|outside)[:@]' || true
	nft list ruleset
}

# start_session makes the one that later steps expect to live on.
start_session() {
	create '{"timeout_seconds": 3600, "network": true, "memory_mb": 256}' >$STATE/session
	run "$(<$STATE/session)" 'echo kept >note; sleep 3600 >/dev/null 2>&1 & echo $! >pid'
}

session_lives() { is kept "$(run "$(<$STATE/session)" "kill -0 \$(cat pid) && cat note")"; }

# example PAGE TEXT prints the example of the manual that holds the text.
example() { /test/example.sh "/test/docs/$1" "$2"; }

greets() { grep -q hello <"/dev/tcp/$1/7000"; }

start_mocks() {
	ip netns add outside
	ip link add outside type veth peer eth0 netns outside
	local address
	for address in $PUBLIC $PRIVATE; do
		ip address add "${address%2}1/24" dev outside
		ip -n outside address add "$address/24" dev eth0
	done
	ip link set outside up
	ip -n outside link set eth0 up
	systemd-run --unit mock-outside -p NetworkNamespacePath=/run/netns/outside systemd-socket-activate --listen 0.0.0.0:7000 --accept --inetd echo hello
	systemd-run --unit mock-host systemd-socket-activate --listen 0.0.0.0:7000 --accept --inetd echo hello
	for address in $PUBLIC $PRIVATE ${PUBLIC%2}1; do
		eventually greets "$address"
	done
}

fence_holds() {
	is 'hello refused refused ' "$(run "$(<$STATE/session)" "for address in $PUBLIC $PRIVATE ${PUBLIC%2}1; do
		bash -c \"cat </dev/tcp/\$address/7000\" 2>&1 | grep -o -m 1 -e hello -e refused; done" | xargs printf '%s ')"
	# The host sees the pin, so it outlives the daemon's private mounts.
	nsenter --net=/run/llm-sandbox/gateway nft list table inet fence | grep "session_$(<$STATE/session)"
}
