#!/usr/bin/env bash
# The arm64 .deb, with a small image that is handed to it.

# shellcheck source=e2e/vm/lib.sh
source /test/lib.sh

install_starts_the_service() {
	is aarch64 "$(uname -m)"
	dpkg --install --force-depends /test/new/*.deb # dpkg has no record of what was only unpacked.
	printf '%s\n' SANDBOX_POOL_SIZE=0 SANDBOX_IMAGE=small SANDBOX_PYTHON_PRELOAD=json >>$SETTINGS
	llm-sandbox image import /test/image.tar
	systemctl reload llm-sandbox
	eventually api GET /readyz
}

smoke_passes() { llm-sandbox smoke; }

a_session_has_a_network() {
	start_session
	fence_holds
}

ran_warm() {
	is '[1]' "$(run "$(<$STATE/session)" "python3 -c 'import json; print(json.dumps([1]))'")"
	journalctl --quiet --unit llm-sandbox "SESSION=$(<$STATE/session)" WARM=true --grep .
}

# The guest has an entry point in assembly for this.
python_from_the_shell_is_warm() { eventually ran_warm; }

a_hibernated_session_wakes() {
	api POST "/sessions/$(<$STATE/session)/hibernate"
	session_lives
}

mkdir $STATE
step install_starts_the_service
step smoke_passes
step start_mocks
step a_session_has_a_network
step python_from_the_shell_is_warm
step a_hibernated_session_wakes
finish
