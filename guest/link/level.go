package link

import "github.com/llm-sandbox/llm-sandbox/api"

// Level counts the additions to the protocol. A guest says its own in Hello, and
// one that says none has level 0. It would ignore a field that it does not know.
const Level = 4

// needs gives the level of the guests that understand a request, and what callers call the feature.
// Users need no entry, since every guest of the full profile has them.
func (r Request) needs() (level int, feature string) {
	switch {
	case r.Command.CPULimit > 0:
		return 4, "the field cpu_seconds"
	case r.Command.KillAtMaxOutput:
		return 4, "the field on_output_limit"
	case r.Command.KillDescendants:
		return 4, "the field kill_descendants"
	case r.Op == OpSampleMemory, r.Op == OpBackground, r.Op == OpAwaitExit:
		return 4, string(r.Op)
	case r.File.Privileged, r.Command.Notebook != nil, r.Op == OpSpawn, r.Op == OpAttach, r.Op == OpControl, r.Op == OpSpawned:
		return 3, "E2B's protocol"
	case r.Op == OpStat, r.Op == OpMkdir, r.Op == OpMove, r.Op == OpWatch, r.Op == OpInterrupt:
		return 1, string(r.Op)
	case r.Op == OpContexts:
		return 1, "a list of contexts"
	case r.Op == OpExec && r.Command.Context != "" && !r.Command.IsPython():
		return 1, "a context for exec"
	case r.Op == OpServices, r.Op == OpAccept:
		return 2, "the field services"
	}
	return 0, ""
}

func (c *Client) checkLevel(req Request) error {
	if level, feature := req.needs(); level > c.level {
		return api.Errorf(api.CodeNotSupported, "%s is newer than the release that started this session, or its snapshot: make a new session", feature)
	}
	return nil
}
