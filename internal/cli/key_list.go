//go:build linux

package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// listedKey is what may be shown of a key, which is no hash.
type listedKey struct {
	Name           string         `json:"name"`
	ID             string         `json:"id"`
	CreatedAt      time.Time      `json:"created_at"`
	MaxSessions    int            `json:"max_sessions"`
	MaxMemoryMB    int            `json:"max_memory_mb"`
	MaxSnapshotMB  int            `json:"max_snapshot_mb"`
	Network        tenant.Network `json:"network"`
	Images         []string       `json:"images"`
	Profiles       []api.Profile  `json:"profiles"`
	Datasets       tenant.Grant   `json:"datasets"`
	Services       tenant.Grant   `json:"services"`
	OldSecretUntil time.Time      `json:"old_secret_until,omitzero"`
}

func keyListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the keys, with their quotas and rights", Args: cobra.NoArgs}
	return printingCommand(cmd, func(_ context.Context, _ []string, out *table) (any, error) {
		keys, err := readKeys()
		if err != nil {
			return nil, err
		}
		slices.SortFunc(keys, func(a, b tenant.Key) int { return strings.Compare(a.Name, b.Name) })
		listed := []listedKey{}
		out.row("NAME", "ID", "SESSIONS", "MEMORY", "SNAPSHOT DISK", "NETWORK", "IMAGES", "PROFILES", "DATA SETS", "SERVICES", "OLD SECRET")
		for _, k := range keys {
			item, old := listedKey{
				k.Name, k.ID, k.CreatedAt.Time, k.MaxSessions, k.MaxMemoryMB, k.MaxSnapshotMB, k.Network, k.Images, k.Profiles,
				append(tenant.Grant{}, k.Datasets...), append(tenant.Grant{}, k.Services...), time.Time{},
			}, "-"
			if k.Previous != nil && time.Now().Before(k.Previous.Until.Time) {
				item.OldSecretUntil, old = k.Previous.Until.Time, span(time.Until(k.Previous.Until.Time))+" left"
			}
			listed = append(listed, item)
			out.row(k.Name, k.ID, quota(k.MaxSessions, ""), quota(k.MaxMemoryMB, " MB"), quota(k.MaxSnapshotMB, " MB"),
				k.Network, allowed(k.Images), allowed(k.Profiles), k.Datasets, k.Services, old)
		}
		return map[string]any{"keys": listed}, nil
	})
}

func quota(limit int, unit string) string {
	if limit == 0 {
		return "-"
	}
	return fmt.Sprintf("%d%s", limit, unit)
}

func allowed[Name ~string](list []Name) string {
	if list == nil {
		return "all"
	} else if len(list) == 0 {
		return "none"
	}
	names := make([]string, len(list))
	for i, name := range list {
		names[i] = string(name)
	}
	return strings.Join(names, ",")
}
