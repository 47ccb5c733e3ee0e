package e2b

import (
	"cmp"
	"math"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// envdVersion tells the SDKs which features they may use.
const envdVersion = "0.6.4"

// noPreviews is the domain of getHost on a host that serves no previews. Without one, the SDKs would name E2B's.
const noPreviews = "no-previews.invalid"

// sandbox is what all replies say of one.
type sandbox struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	Domain      string `json:"domain"`
}

// access is a sandbox with its tokens.
type access struct {
	sandbox
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

type detail struct {
	sandbox
	Alias               string            `json:"alias"`
	StartedAt           time.Time         `json:"startedAt"`
	EndAt               time.Time         `json:"endAt"`
	CPUCount            int               `json:"cpuCount"`
	MemoryMB            int               `json:"memoryMB"`
	DiskSizeMB          int               `json:"diskSizeMB"`
	State               string            `json:"state"`
	Metadata            map[string]string `json:"metadata,omitempty"`
	AllowInternetAccess bool              `json:"allowInternetAccess"`
	Network             object            `json:"network"`
	Lifecycle           object            `json:"lifecycle"`
}

// The states of a sandbox.
const running, paused = "running", "paused"

func (c *Call) sandboxOf(s daemon.E2BSession) sandbox {
	return sandbox{s.SessionID, s.Template, api.Provider, envdVersion, cmp.Or(c.Server.PreviewHost(), noPreviews)}
}

func (c *Call) accessTo(s daemon.E2BSession) access {
	return access{c.sandboxOf(s), accessToken(s.E2B), trafficToken(s.E2B)}
}

func cpuCount(s api.Session) int { return int(math.Ceil(s.CPUs)) }

func (c *Call) detailOf(s daemon.E2BSession) detail {
	d := detail{
		sandbox: c.sandboxOf(s), Alias: s.Template, StartedAt: s.CreatedAt, EndAt: s.ExpiresAt,
		CPUCount: cpuCount(s.Session), MemoryMB: s.MemoryMB, DiskSizeMB: s.DiskMB, State: running, Metadata: s.Labels,
		AllowInternetAccess: s.Network && (s.AllowHosts == nil || len(s.AllowHosts) > 0),
		Network:             object{"allowPublicTraffic": !s.Private},
		Lifecycle:           object{"onTimeout": "kill", "autoResume": s.AutoResume},
	}
	if s.Paused {
		d.State = paused
	}
	if s.AutoPause {
		d.Lifecycle["onTimeout"] = "pause"
	}
	if s.AllowHosts != nil {
		d.Network["allowOut"], d.Network["denyOut"] = s.AllowHosts, []string{allTraffic}
	}
	return d
}
