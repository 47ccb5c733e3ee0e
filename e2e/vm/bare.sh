#!/usr/bin/env bash
# The life of the .deb on a bare host. The VM runs this at each of its two boots.

# shellcheck source=e2e/vm/lib.sh
source /test/lib.sh

host_is_bare() {
	is cgroup2fs "$(stat -f -c %T /sys/fs/cgroup)"
	is lo "$(ls /sys/class/net)"
	is '' "$(traces)"
}

# The manual's example has three lines. The host has built the packages, and `verify` comes later.
install_line() { example install.md 'make packages' | sed -n "$1p"; }

install_starts_the_service() {
	cd $STATE
	ln -s /test/old dist
	eval "$(install_line 2)" <<<y
	cmp /test/docs/install.md /usr/share/doc/llm-sandbox/install.md
	systemctl is-active llm-sandbox{,-containerd}.service llm-sandbox{,-admin}.socket llm-sandbox-expire.timer
	api GET /readyz
	is '600 root' "$(stat -c '%a %U' $TOKEN_FILE)"
	grep -Eqx '[0-9a-f]{64}' $TOKEN_FILE
	TOKEN=wrong refused 0123456789abcdef 'error: 401'
	[[ $(property llm-sandbox StatusText) == '0 sessions'* ]]
	# Emulated, each sandbox of the pool would spend a minute on importing pandas.
	printf '%s\n' SANDBOX_POOL_SIZE=1 SANDBOX_PYTHON_PRELOAD=json >>$SETTINGS
	systemctl reload llm-sandbox
}

units_are_valid() {
	is '' "$(systemd-analyze verify --man=no /usr/lib/systemd/system/llm* 2>&1)"
	systemd-analyze security llm-sandbox.service | tail -n 1
}

admin_socket_is_for_the_group() {
	setpriv --reuid nobody --regid llm-sandbox --clear-groups llm-sandbox status
	fails setpriv --reuid nobody --regid nogroup --clear-groups llm-sandbox status
}

doctor_passes() { llm-sandbox doctor; }
smoke_passes() { llm-sandbox smoke; }
verify_passes() { eval "$(install_line 3)" | grep .; }

session_is_a_capped_scope() {
	local scope
	start_session
	scope=$(scope "$(<$STATE/session)")
	is $(((256 + 128) << 20)) "$(<"$scope/memory.max")"
	is '100000 100000' "$(<"$scope/cpu.max")"
	(($(<"$scope/../memory.max") < $(awk '/MemTotal/ { print $2 }' /proc/meminfo) * 1024))
	[[ $(<"$scope/../pids.max") != max ]]
}

# systemd writes a scope's limits anew when it reloads.
growth_outlasts_a_reload() {
	local id
	id=$(create '{"memory_mb": 128, "cpus": 0.5}')
	api PATCH "/sessions/$id" '{"memory_mb": 200, "cpus": 1}'
	systemctl daemon-reload
	is $(((200 + 128) << 20)) "$(<"$(scope "$id")/memory.max")"
	is '100000 100000' "$(<"$(scope "$id")/cpu.max")"
	api DELETE "/sessions/$id"
}

# A shim keeps the score that it sets itself, but inherits the same from containerd. So that is raised first.
shim_lowers_its_oom_score() {
	local id pid
	choom -n 0 -p "$(property llm-sandbox-containerd MainPID)"
	id=$(create '{}')
	is -999 "$(<"/proc/$(pgrep -f "containerd-shim-runsc-v1 .*$id")/oom_score_adj")"
	# Under pressure the host must kill sandboxes before its own services.
	pid=$(pgrep -f "^runsc-sandbox .*$id")
	(($(<"/proc/$pid/oom_score_adj") > 0))
	api DELETE "/sessions/$id"
	eventually fails scope "$id" >/dev/null
}

memory_kill_spares_the_session() {
	local result
	result=$(call "$(<$STATE/session)" 'python3 -c "
held = []
for _ in range(1024): held.append(b\"x\" * (1 << 20))"')
	is out_of_memory "$(jq -r .status <<<"$result")"
	session_lives
	eventually grep -qx $(((256 + 128) << 20)) "$(scope "$(<$STATE/session)")/memory.max"
}

# systemd removes a cgroup with its last process, and the count of its OOM kills with it. Here the daemon looks too late.
host_oom_kill_is_named() {
	local id
	id=$(create '{}')
	trap 'systemctl kill --kill-whom=main --signal=CONT llm-sandbox' EXIT
	systemctl kill --kill-whom=main --signal=STOP llm-sandbox
	echo 1M >"$(scope "$id")/memory.max"
	eventually fails scope "$id" >/dev/null
	systemctl kill --kill-whom=main --signal=CONT llm-sandbox
	eventually refused "$id" session_ended
	refused "$id" '"reason":"out_of_memory"'

	sleep 5 # From then on, that kill explains no other death.
	id=$(create '{}')
	echo 1 >"$(scope "$id")/cgroup.kill"
	eventually refused "$id" session_ended
	refused "$id" '"reason":"crashed"'
}

journal_is_readable_and_has_no_payloads() {
	journalctl --sync
	journalctl --unit llm-sandbox --output cat "SESSION=$(<$STATE/session)" | grep "^[a-z ]* .*session=$(<$STATE/session)"
	journalctl --unit llm-sandbox --output export >$STATE/journal
	fails grep -a -e 'echo kept' -e "$(<$TOKEN_FILE)" $STATE/journal
	is '' "$(journalctl --quiet --unit llm-sandbox-expire.service)"
}

# systemd writes audit records for each start of a unit.
expire_starts_once_and_again_if_it_ends() {
	local first
	first=$(property llm-sandbox-expire InvocationID)
	sleep 15
	is "active $first" "$(property llm-sandbox-expire ActiveState) $(property llm-sandbox-expire InvocationID)"
	systemctl kill --signal=KILL llm-sandbox-expire
	eventually runs_anew llm-sandbox-expire "$first"
}

# runs_anew UNIT EARLIER_INVOCATION
runs_anew() { [[ $(property "$1" InvocationID) != "$2" ]] && systemctl is-active "$1"; }

reload_rotates_the_token() {
	local old pid
	old=$(<$TOKEN_FILE) pid=$(property llm-sandbox MainPID)
	printf '%s\n' "new-$old" "$old" >$TOKEN_FILE
	echo SANDBOX_MAX_SESSIONS=7 >>$SETTINGS
	systemctl reload llm-sandbox
	eventually journalctl --quiet --unit llm-sandbox ADMIN_UID=0 --grep '^request .*route=/reload'
	is 7 "$(llm-sandbox status --json | jq .max_sessions)"
	session_lives
	TOKEN=$old session_lives

	echo "new-$old" >$TOKEN_FILE
	systemctl kill --kill-whom=main --signal=HUP llm-sandbox
	TOKEN=$old eventually refused "$(<$STATE/session)" 'error: 401'
	session_lives
	is "$pid" "$(property llm-sandbox MainPID)"
}

reload_refuses_a_bad_setting() {
	echo SANDBOX_MAX_CPUS=many >>$SETTINGS
	trap 'sed -i /=many/d $SETTINGS' EXIT
	fails systemctl reload llm-sandbox
	session_lives
}

socket_starts_the_daemon() {
	systemctl stop llm-sandbox.service
	is inactive "$(property llm-sandbox ActiveState)"
	session_lives
	systemctl stop llm-sandbox.service
	llm-sandbox status
}

restart_keeps_the_session() {
	systemctl restart llm-sandbox{,-containerd,-gateway}.service llm-sandbox{,-admin}.socket
	session_lives
	fence_holds
}

watchdog_replaces_a_stuck_daemon() {
	is 0 "$(property llm-sandbox NRestarts)"
	systemctl kill --kill-whom=main --signal=STOP llm-sandbox
	eventually journalctl --quiet --unit llm-sandbox --grep 'Watchdog timeout'
	eventually session_lives
	is 1 "$(property llm-sandbox NRestarts)"
}

deadline_holds_without_the_daemon() {
	local id
	id=$(create '{"timeout_seconds": 30}')
	systemctl stop llm-sandbox{,-admin}.socket llm-sandbox{,-containerd}.service
	# A typo in the settings is a likely cause of a daemon that stays down.
	echo SANDBOX_MAX_CPUS=many >>$SETTINGS
	trap 'sed -i /=many/d $SETTINGS; systemctl start llm-sandbox' EXIT
	# Frozen, the guest cannot keep the deadline itself, as if hostile code had taken it over.
	echo 1 >"$(scope "$id")/cgroup.freeze"
	eventually fails scope "$id" >/dev/null
	is inactive "$(property llm-sandbox ActiveState)"
	journalctl --sync
	journalctl --identifier llm-sandbox | grep "killed the expired session $id"
	sed -i /=many/d $SETTINGS
	systemctl start llm-sandbox
	refused "$id" '"reason":"expired"'
	eventually fails grep -q "$id" /proc/self/mounts
	eventually fails pgrep -f "$id"
	session_lives
}

pool_is_warm() { is 1 "$(llm-sandbox status --json | jq .pool_warm)"; }

pool_serves_a_warm_python() {
	local id
	eventually pool_is_warm
	id=$(create '{}')
	is 100 "$(<"$(scope "$id")/cpu.weight")"
	is '[1]' "$(api POST "/sessions/$id/run" '{"code": "import json; print(json.dumps([1]))"}' | jq -r .stdout)"
	eventually journalctl --quiet --unit llm-sandbox "SESSION=$id" WARM=true --grep .
	api DELETE "/sessions/$id"
}

weighs_more_than_default() { (($(<"$(scope "$1")/cpu.weight") > 100)); }

# The unit can write nothing in /etc, and has a /tmp of its own. The daemon's own API stands for a service.
a_team_has_its_data_and_services() {
	local TOKEN id
	TOKEN=$(llm-sandbox key create team --datasets all --services all)
	mkdir /tmp/sales
	echo shared >/tmp/sales/note
	llm-sandbox dataset add sales /tmp/sales
	install -m 600 /dev/stdin /etc/llm-sandbox/services.yaml <<-EOF
		own:
		  url: http://127.0.0.1:8900/sessions
		  headers: {Authorization: Bearer $TOKEN}
		  env: {OWN_URL: \$URL}
	EOF
	systemctl reload llm-sandbox
	id=$(create '{"datasets": ["sales"], "services": ["own"]}')
	is shared "$(run "$id" 'cat /data/sales/note')"
	is team "$(run "$id" "curl -sS \$OWN_URL/$id" | jq -r .key)"
	eventually weighs_more_than_default "$id"
	api DELETE "/sessions/$id"
}

# In place of an editor, `systemctl edit` gets the example that follows it in the manual.
sudo() { if [[ $2 == edit ]]; then example install.md $'[Socket]\nListenStream=\n' | "$@" --stdin; else "$@"; fi; }

the_manuals_examples_run() {
	eval "$(example operations.md admin.sock)" | jq -e .ready
	eval "$(example operations.md set-property)"
	is $((48 << 30)) "$(</sys/fs/cgroup/llmsandbox.slice/memory.max)"
	systemctl revert llmsandbox.slice

	eval "$(example install.md 'systemctl edit')"
	curl -fsS "http://${PUBLIC%2}1:8900/healthz"
	session_lives
	systemctl revert llm-sandbox.socket # A purge would leave the operator's file.
	systemctl stop llm-sandbox{.socket,} && systemctl start llm-sandbox
}

# The upgrade and the reboot come between this and stored_sessions_come_back.
sessions_are_stored() {
	local id
	id=$(create '{"timeout_seconds": 3600, "network": true}')
	echo "$id" >$STATE/hibernated
	run "$id" 'echo stored >note; sleep 3600 >/dev/null 2>&1 & echo $! >pid'
	api POST "/sessions/$id/snapshots" | jq -r .snapshot_id >$STATE/snapshot
	is hibernated "$(api POST "/sessions/$id/hibernate" | jq -r .state)"
	eventually fails scope "$id" >/dev/null
}

stored_sessions_come_back() {
	local id
	for id in "$(<$STATE/hibernated)" "$(create "{\"snapshot\": \"$(<$STATE/snapshot)\"}")"; do
		is stored "$(run "$id" "kill -0 \$(cat pid) && cat note")"
		is $(((512 + 128) << 20)) "$(<"$(scope "$id")/memory.max")"
	done
}

upgrade_keeps_settings_and_session() {
	local kept
	kept=$(cat $SETTINGS $TOKEN_FILE)
	apt-get install -y /test/new/*.deb
	is 1.0.1 "$(llm-sandbox status --json | jq -r .version)"
	is "$kept" "$(cat $SETTINGS $TOKEN_FILE)"
	session_lives
	fence_holds
	is new "$(run "$(create '{}')" 'echo new')"
}

reboot_brings_the_service_back() {
	eventually systemctl is-active llm-sandbox.service
	refused "$(<$STATE/session)" 'error: 404'
	is 1 "$(llm-sandbox status --json | jq .sessions)" # the hibernated one
	is again "$(run "$(create '{"network": true}')" 'echo again')"
	is '' "$(journalctl --quiet --boot -1 --grep 'llm.*timed out')"
}

removal_leaves_nothing_running() {
	[[ $(traces) == *runsc*gateway*scope*table* ]]
	apt-get remove -y llm-sandbox 2>&1 | tee $STATE/removal
	fails grep '^llm-sandbox:' $STATE/removal
	is '' "$(traces)"
	is '' "$(systemctl list-units --no-legend 'llm*')"
	[[ -s $TOKEN_FILE ]]
}

reinstall_starts_it_again() {
	apt-get install -y /test/new/*.deb
	systemctl is-active llm-sandbox.service
	is 7 "$(llm-sandbox status --json | jq .max_sessions)"
	create '{"network": true}'
}

purge_leaves_nothing() {
	apt-get purge -y llm-sandbox llm-sandbox-image
	is '' "$(traces)"
	is '' "$(find /etc /run /usr /var/lib -name '*llm*sandbox*')"
}

if [[ ! -d $STATE ]]; then
	mkdir $STATE
	step host_is_bare
	step install_starts_the_service
	step units_are_valid
	step admin_socket_is_for_the_group
	step doctor_passes
	step smoke_passes
	step start_mocks
	step session_is_a_capped_scope
	step growth_outlasts_a_reload
	step shim_lowers_its_oom_score
	step fence_holds
	step memory_kill_spares_the_session
	step host_oom_kill_is_named
	step journal_is_readable_and_has_no_payloads
	step expire_starts_once_and_again_if_it_ends
	step verify_passes
	step reload_rotates_the_token
	step reload_refuses_a_bad_setting
	step socket_starts_the_daemon
	step restart_keeps_the_session
	step watchdog_replaces_a_stuck_daemon
	step deadline_holds_without_the_daemon
	step pool_serves_a_warm_python
	step a_team_has_its_data_and_services
	step the_manuals_examples_run
	step sessions_are_stored
	step upgrade_keeps_settings_and_session
	systemctl reboot
else
	step reboot_brings_the_service_back
	step stored_sessions_come_back
	step removal_leaves_nothing_running
	step reinstall_starts_it_again
	step purge_leaves_nothing
	finish
fi
