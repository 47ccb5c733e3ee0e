#!/bin/sh
# A running daemon imports a new image at a reload, and any other at its start.
set -e

if [ -d /run/systemd/system ] && systemctl --quiet is-active llm-sandbox.service; then
	systemctl reload llm-sandbox.service || echo "llm-sandbox: run \`llm-sandbox reload\` to import the image" >&2
fi
