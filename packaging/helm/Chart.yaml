apiVersion: v2
name: llm-sandbox
description: Runs code written by language models in gVisor sandboxes, behind an HTTP API
type: application
version: 1.0.0
# Admission policies and status.hostIPs came with 1.30.
kubeVersion: ">=1.30.0-0"
