package server

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// maxIgnored bounds the ignored fields that a reply names. Proxies allow its headers about 4 KiB in all.
const maxIgnored = 8

// warn tells the caller of something in a request that did not take effect as it was sent.
func (c *call) warn(format string, args ...any) {
	c.w.Header().Add(api.WarningHeader, fmt.Sprintf(format, args...))
}

// track gives an object whose fields count as ignored unless the handler asks for them.
func (c *call) track(o object) object {
	o.asked = map[string]bool{}
	c.objects = append(c.objects, o)
	return o
}

// warnOfIgnored names the fields that the handler has not asked for.
func (c *call) warnOfIgnored() {
	ignored := 0
	for _, o := range c.objects {
		for _, name := range slices.Sorted(maps.Keys(o.values)) {
			if o.asked[name] {
				continue
			}
			if ignored++; ignored <= maxIgnored {
				c.warn("%s was ignored", headerText(strings.Join(field{parent: o, name: name}.loc()[1:], ".")))
			}
		}
	}
	if ignored > maxIgnored {
		c.warn("%d more fields were ignored", ignored-maxIgnored)
	}
}

// headerText shortens a caller's text, and escapes all that is not plain ASCII. A comma would part two warnings.
func headerText(text string) string {
	const most = 64
	var out strings.Builder
	for _, b := range []byte(text[:min(len(text), most)]) {
		if b <= ' ' || b > '~' || strings.IndexByte(`%,"`, b) >= 0 {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// capped warns if the field is above a ceiling, to which the daemon lowers it.
func capped[N int | int64 | float64](f field, ceiling N, setting string) field {
	if n, _ := strconv.ParseFloat(strings.TrimSpace(f.text), 64); n > float64(ceiling) { // What is no number gives 0.
		f.parent.call.warn("%s was lowered to %s (%s)", f.name, strconv.FormatFloat(float64(ceiling), 'f', -1, 64), setting)
	}
	return f
}
