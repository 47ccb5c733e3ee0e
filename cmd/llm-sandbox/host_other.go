//go:build !linux

package main

import "github.com/llm-sandbox/llm-sandbox/internal/cli"

var host cli.Host
