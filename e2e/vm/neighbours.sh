#!/usr/bin/env bash
# The packages beside Docker, ufw, firewalld and SELinux, beginning with an upgrade from the last release.
# The VM runs this at each of its two boots. At the second its CPU lacks a feature that it had at the first.

# shellcheck source=e2e/vm/lib.sh
source /test/lib.sh
export HOME=/root

# Debian's rpm does not know what dpkg has installed.
rpm() { command rpm --nodeps "$@"; }

domain() { ps -o label= -p "$(property "$1" MainPID)" | cut -d: -f3; }

use_small_image() {
	printf '%s\n' SANDBOX_POOL_SIZE=0 SANDBOX_IMAGE=small SANDBOX_PYTHON_PRELOAD=none >>$SETTINGS
	llm-sandbox image import $STATE/small.tar
	systemctl reload llm-sandbox
}

docker_makes_an_image() {
	systemctl start docker
	mkdir -p /tmp/small/bin
	cp /usr/bin/busybox /tmp/small/bin
	cp /usr/bin/bash-static /tmp/small/bin/bash
	chroot /tmp/small /bin/busybox --install -s /bin
	tar -C /tmp/small -c . | docker import - small
	docker save -o $STATE/small.tar small
}

rpm_installs_the_release() {
	rpm --install /test/old/*.rpm
	systemctl is-active llm-sandbox.service
	is init_t "$(domain llm-sandbox)" # This is why the programs have left /usr/lib.
	use_small_image
	start_session
}

has_upgraded() {
	is 1.0.1 "$(llm-sandbox status --json | jq -r .version)"
	is 1.0.1 "$(/usr/lib/llm-sandbox/llm-sandbox version --json | jq -r .version)"
	/usr/lib/llm-sandbox/runtime/ctr --version
	grep -x SANDBOX_IMAGE=small /usr/lib/llm-sandbox/settings.env
	session_lives
	eventually systemctl is-active llm-sandbox-expire.service
}

rpm_upgrades_it() {
	rpm --upgrade /test/new/*.rpm
	has_upgraded
	command rpm --verify --nodeps --noconfig llm-sandbox
}

# finding NAME prints the outcome of one of doctor's checks.
finding() { { llm-sandbox doctor --json || true; } | jq -r --arg name "$1" '.checks[] | select(.name == $name) | .outcome'; }

sandboxes_start_while_selinux_enforces() {
	local id
	setenforce 1
	trap 'setenforce 0' EXIT
	is failed "$(finding SELinux)"
	sysctl -w kernel.io_uring_disabled=2
	is failed "$(finding SELinux)"
	setsebool allow_execmem on
	systemctl restart llm-sandbox{,-containerd}.service
	is 'initrc_t initrc_t' "$(domain llm-sandbox) $(domain llm-sandbox-containerd)"
	id=$(create '{"network": true}')
	is hello "$(run "$id" "bash -c 'cat </dev/tcp/$PUBLIC/7000'")"
	api DELETE "/sessions/$id"
	eventually fence_holds
	is ok "$(finding SELinux)"
	chcon --type lib_t /usr/libexec/llm-sandbox/llm-sandbox
	is failed "$(finding SELinux)"
	restorecon -R /usr/libexec/llm-sandbox
	is ok "$(finding SELinux)"
}

# The daemon repairs its rules within seconds of a change.
both_have_a_network() {
	eventually fence_holds
	is ok "$(finding firewalls)"
	is hello "$(docker run --rm small bash -c "cat </dev/tcp/$PUBLIC/7000")"
}

it_works_beside_docker() {
	iptables -S FORWARD | grep -x -e '-P FORWARD DROP'
	both_have_a_network
	systemctl restart docker
	both_have_a_network
}

it_works_beside_ufw() {
	ufw --force enable
	trap 'ufw disable' EXIT
	both_have_a_network
	ufw reload
	both_have_a_network
}

it_works_beside_firewalld() {
	systemctl start firewalld
	trap 'systemctl stop firewalld' EXIT
	eventually firewall-cmd --state
	systemctl restart docker # It looks for firewalld only at its start.
	both_have_a_network
	firewall-cmd --reload
	eventually fence_holds
	firewall-cmd --zone=trusted --list-interfaces | grep llmsbx
}

a_session_is_stored() {
	api POST "/sessions/$(<$STATE/session)/snapshots" | jq -r .snapshot_id >$STATE/snapshot
	api POST "/sessions/$(<$STATE/session)/hibernate"
}

another_cpu_is_named_as_the_cause() {
	eventually systemctl is-active llm-sandbox.service
	refused "$(<$STATE/session)" '"code":"cpu_mismatch"'
	refused "$(<$STATE/session)" bmi2
	{ create "{\"snapshot\": \"$(<$STATE/snapshot)\"}" 2>&1 || true; } | grep '"code":"cpu_mismatch"'
	is hibernated "$(api GET "/sessions/$(<$STATE/session)" | jq -r .state)"
	start_session
	session_lives
}

is_gone() {
	is '' "$(traces | grep llm)"
	is '' "$(find /usr /etc/systemd -name '*llm*sandbox*')"
}

rpm_removes_it() {
	rpm --erase llm-sandbox
	is_gone
	rm -r /etc/llm-sandbox /var/lib/llm-sandbox
}

dpkg_upgrades_from_the_release() {
	dpkg --install /test/old/*.deb
	use_small_image
	start_session
	dpkg --install /test/new/*.deb
	has_upgraded
	dpkg --purge llm-sandbox
	is_gone
}

# Functions stand in for what needs the internet. This VM has no default image, so it leaves out that package and `verify`.
the_user_data_installs_it() {
	bash -c "$(
		cat <<-'EOF'
			curl() { cp /test/new/*.deb llm-sandbox.deb; }
			aws() { echo token-from-parameter-store; }
			apt-get() { [[ $* != *.deb* ]] || command apt-get "${@:1:3}"; }
			llm-sandbox() { :; }
		EOF
		example install.md 'aws ssm'
	)"
	is 600 "$(stat --format %a $TOKEN_FILE)"
	is '0.0.0.0:8900 (Stream)' "$(property llm-sandbox.socket Listen)"
	TOKEN=token-from-parameter-store refused 0000000000000000 'error: 404'
	TOKEN=another refused 0000000000000000 'error: 401'
}

if [[ ! -d $STATE ]]; then
	mkdir $STATE
	step start_mocks
	step docker_makes_an_image
	step rpm_installs_the_release
	step rpm_upgrades_it
	step it_works_beside_docker
	step it_works_beside_ufw
	step it_works_beside_firewalld
	step sandboxes_start_while_selinux_enforces
	step a_session_is_stored
	systemctl poweroff
else
	step another_cpu_is_named_as_the_cause
	step rpm_removes_it
	step dpkg_upgrades_from_the_release
	step the_user_data_installs_it
	finish
fi
