package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMergedPagesLoseAndRepeatNothing(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all, got []string
		var hosts [3][]string
		for i := range random.IntN(30) {
			item, host := fmt.Sprintf("%02d", i), random.IntN(len(hosts))
			all, hosts[host] = append(all, item), append(hosts[host], item)
		}
		limit := 1 + random.IntN(8)
		for cursor, more := "", true; more; more = cursor != "" {
			var pages []Page[string]
			for _, items := range hosts {
				page := Page[string]{Items: slices.DeleteFunc(slices.Clone(items), func(item string) bool { return item <= cursor })}
				if size := 1 + random.IntN(limit); len(page.Items) > size { // A host may give fewer than it was asked for.
					page = Page[string]{page.Items[:size], page.Items[size-1]}
				}
				pages = append(pages, page)
			}
			merged := Merge(pages, limit, func(item string) string { return item })
			if len(merged.Items) > limit || (len(merged.Items) == 0 && len(all) > 0) {
				t.Fatalf("seed %d: a page of %d with the limit %d", seed, len(merged.Items), limit)
			}
			got, cursor = append(got, merged.Items...), merged.Next
		}
		if !slices.Equal(got, all) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, all)
		}
	}
}
