package e2b

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

var interpreterRoutes = []Route{
	{Method: http.MethodPost, Pattern: "/execute", Plane: Interpreter, Handle: execute},
	{Method: http.MethodPost, Pattern: "/contexts", Plane: Interpreter, Handle: createContext},
	{Method: http.MethodGet, Pattern: "/contexts", Plane: Interpreter, Handle: listContexts},
	{Method: http.MethodDelete, Pattern: "/contexts/{context}", Plane: Interpreter, Handle: onContext(removeContext)},
	{Method: http.MethodPost, Pattern: "/contexts/{context}/restart", Plane: Interpreter, Handle: onContext(restartContext)},
}

// As at E2B, cells run as root in the default user's home.
const (
	kernelUser = "root"
	kernelDir  = "/home/" + defaultUser
)

// The languages, and what runs each.
const python, javascript, bash = "python", "javascript", "bash"

var programs = map[string]string{python: "", javascript: "node", bash: "bash"}

// A context's id is its language, which names the default one, and then the time at which it was made.
// So only the sandbox keeps anything of it.
var contextID = regexp.MustCompile(`^(python|javascript|bash)(-[0-9a-z]{1,32})?$`)

func languageOf(name string) (string, error) {
	if name = cmp.Or(strings.ToLower(strings.TrimSpace(name)), python); name == "js" {
		name = javascript
	}
	if _, known := programs[name]; !known {
		return "", unsupported(fmt.Sprintf("the language %.40q, but only python, bash and javascript", name))
	}
	return name, nil
}

func kernelOf(id string) (daemon.Kernel, error) {
	parts := contextID.FindStringSubmatch(id)
	if parts == nil {
		return daemon.Kernel{}, noContext(id)
	}
	notebook := link.Notebook{JavaScript: parts[1] == javascript, Existing: parts[2] != "", Dir: kernelDir}
	return daemon.Kernel{Notebook: notebook, Name: id, User: kernelUser, Program: programs[parts[1]]}, nil
}

func noContext(id string) error {
	return api.Errorf(api.CodeContextNotFound, "no such context: %.100s", id)
}

type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func createContext(c *Call) error {
	var body struct {
		Language string `json:"language"`
		Cwd      string `json:"cwd"`
	}
	errBody := decode(c.Body, &body)
	language, err := languageOf(body.Language)
	if err = cmp.Or(errBody, err, checkText("cwd", body.Cwd, api.MaxPathBytes-len(kernelDir)-1)); err != nil {
		return err
	}
	k, _ := kernelOf(fmt.Sprintf("%s-%016x%.8s", language, time.Now().UnixNano(), strings.ToLower(rand.Text())))
	if k.Existing, k.Dir = false, body.Cwd; !path.IsAbs(k.Dir) {
		k.Dir = path.Join(kernelDir, strings.TrimPrefix(body.Cwd, "~"))
	}
	if err := c.Core.ResetKernel(c.ctx(), c.Session, k); err != nil {
		return err
	}
	return c.reply(http.StatusOK, codeContext{k.Name, language, k.Dir})
}

// contexts gives the default ones, of which Python's is always there, and then the others, oldest first.
func (c *Call) contexts() ([]codeContext, error) {
	all, err := c.Core.Contexts(c.ctx(), c.Session)
	list := []codeContext{{python, python, kernelDir}}
	for _, each := range all.Contexts {
		if parts := contextID.FindStringSubmatch(each.Name); parts != nil && each.Name != python {
			list = append(list, codeContext{each.Name, parts[1], each.Workdir})
		}
	}
	slices.SortStableFunc(list, func(a, b codeContext) int { return strings.Compare(a.ID[len(a.Language):], b.ID[len(b.Language):]) })
	return list, err
}

func listContexts(c *Call) error {
	list, err := c.contexts()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, list)
}

func onContext(handle func(*Call, daemon.Kernel) error) func(*Call) error {
	return func(c *Call) error {
		k, err := kernelOf(c.Server.Param("context"))
		if err == nil {
			err = handle(c, k)
		}
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, nil)
	}
}

func restartContext(c *Call, k daemon.Kernel) error { return c.Core.ResetKernel(c.ctx(), c.Session, k) }

func removeContext(c *Call, k daemon.Kernel) error {
	list, err := c.contexts()
	if err != nil || !slices.ContainsFunc(list, func(each codeContext) bool { return each.ID == k.Name }) {
		return cmp.Or(err, noContext(k.Name))
	}
	return c.Core.DeleteContext(c.ctx(), c.Session, k.Name)
}
