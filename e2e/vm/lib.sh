# shellcheck shell=bash
# How the steps run, assert and call the API, inside the VM.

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

# is WANT GOT
is() {
	[[ $2 == "$1" ]] || {
		echo "got '$2', want '$1'" >&2
		return 1
	}
}

# fails COMMAND... exists because `set -e` ignores a command after "!".
fails() { ! "$@"; }

# eventually COMMAND... waits up to two minutes for it to succeed.
eventually() {
	local deadline=$((SECONDS + 120))
	until "$@"; do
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
