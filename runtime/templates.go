package runtime

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// templatePrefix begins the name of a checkpoint that is a template. The methods
// for checkpoints serve it too, but it lies apart, and Checkpoints leaves it out.
const templatePrefix = "template-"

func (r *Runtime) templatesDir() string { return filepath.Join(r.config.StateDir, "templates") }

func isTemplate(name string) bool { return strings.HasPrefix(name, templatePrefix) }

// TemplateKey stands for all that a template must have in common with a sandbox
// that this release starts on this host. A template's name begins with it.
func (r *Runtime) TemplateKey(shape Shape, image Image) string {
	text, _ := json.Marshal([]any{image.Digest, r.release, shape, cpuFeatures()}) // It holds only plain values.
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s%x", templatePrefix, sum[:12])
}

// cpuFeatures is empty if the host does not tell. A restore checks them all the same.
var cpuFeatures = sync.OnceValue(func() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	return string(regexp.MustCompile(`(?m)^(flags|Features)\s*:.*`).Find(info))
})

// Templates lists the templates.
func (r *Runtime) Templates() ([]Stored, error) {
	all, err := listStored(r.templatesDir(), isTemplate)
	return all, ignoreMissing(err)
}
