package fleet

import (
	"slices"
	"strings"
)

// Page is a part of a list whose order is that of its items' cursors.
type Page[Item any] struct {
	Items []Item
	// Next is the cursor of the last item, or empty if there are no more.
	Next string
}

// Merge joins the pages that the hosts have given for one cursor into one of at most limit items.
func Merge[Item any](pages []Page[Item], limit int, cursor func(Item) string) Page[Item] {
	merged := Page[Item]{Items: []Item{}}
	for _, page := range pages {
		merged.Items = append(merged.Items, page.Items...)
		if page.Next != "" && (merged.Next == "" || page.Next < merged.Next) {
			merged.Next = page.Next
		}
	}
	// Beyond the end of one host's page, the next page would skip that host's items.
	merged.Items = slices.DeleteFunc(merged.Items, func(item Item) bool { return merged.Next != "" && cursor(item) > merged.Next })
	slices.SortFunc(merged.Items, func(a, b Item) int { return strings.Compare(cursor(a), cursor(b)) })
	if len(merged.Items) > limit {
		merged.Items, merged.Next = merged.Items[:limit], cursor(merged.Items[limit-1])
	}
	return merged
}
