#!/bin/sh
# A removal keeps the token, the keys, the services, the stored images and the data sets. dpkg's "purge" takes them too.
set -e

case $1 in
remove | 0)
	rm -rf --one-file-system /run/llm-sandbox || true
	if [ -d /run/systemd/system ]; then
		systemctl daemon-reload
	fi
	;;
purge)
	rm -f /etc/llm-sandbox/token /etc/llm-sandbox/services.yaml /etc/systemd/system/*.wants/llm-sandbox*
	rm -f /etc/llm-sandbox/keys.json /etc/llm-sandbox/keys.json.lock /etc/llm-sandbox/keys.json.new
	rm -rf --one-file-system /var/lib/llm-sandbox
	rmdir /etc/llm-sandbox 2>/dev/null || true
	;;
esac
