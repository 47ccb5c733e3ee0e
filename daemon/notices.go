package daemon

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/guest/link"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// A notice is a line at the end of stderr, since many callers show a model nothing but the text.

// limitNotice names the limit that ended a command, if one did.
func limitNotice(status api.Status, cmd link.Command, memoryMB int) string {
	switch status {
	case api.StatusTimedOut:
		return fmt.Sprintf("llm-sandbox: timed out after %.0f s (timeout_seconds)\n", cmd.Timeout.Seconds())
	case api.StatusCPULimit:
		return fmt.Sprintf("llm-sandbox: stopped after %g s of CPU time (cpu_seconds)\n", cmd.CPULimit.Seconds())
	case api.StatusOutputLimit:
		return fmt.Sprintf("llm-sandbox: stopped: its output is over %d bytes (max_output_bytes)\n", cmd.MaxOutput)
	case api.StatusOutOfMemory:
		return fmt.Sprintf("llm-sandbox: killed: out of memory, the limit is %d MB (memory_mb)\n", memoryMB)
	}
	return ""
}

var (
	// installFailures are what pip, apt and npm say. A pipeline or a cell may hide their exit status.
	installFailures = []string{"No matching distribution found", "Temporary failure resolving", "getaddrinfo EAI_AGAIN"}
	// networkFailures are what the C library, curl and git say. A program that succeeds may have expected them.
	networkFailures = []string{"Temporary failure in name resolution", "Could not resolve host", "Network is unreachable"}
)

// offlineNotice is for a session with no network. It says so, if the end of a command's output shows that it needed one.
func offlineNotice(stdout, stderr string, failed bool, services []api.Service) string {
	const searched = 8 << 10
	printed := func(words string) bool {
		return strings.Contains(stdout[max(0, len(stdout)-searched):], words) || strings.Contains(stderr[max(0, len(stderr)-searched):], words)
	}
	switch {
	case !slices.ContainsFunc(installFailures, printed) && (!failed || !slices.ContainsFunc(networkFailures, printed)):
		return ""
	case len(services) > 0:
		return "llm-sandbox: this session has no network, and reaches only its services (network, services)\n"
	}
	return "llm-sandbox: this session has no network, so nothing can be downloaded (network)\n"
}
