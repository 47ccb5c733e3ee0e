package python

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

// What an order runs. The rest are named by their options: -c, -m and -.
const (
	modeFile = "file"
	// modeRun is a file that is kept elsewhere, but counts as lying in the working folder.
	modeRun = "run"
)

// order is all that a new Python would have been started with. server.py reads it.
type order struct {
	mode string
	// executable is the plain Python, by the name that it would know itself by.
	executable string
	// command[first] is the code, the module or the path, if there is one.
	command []string
	first   int
	env     []string
	// fds are the descriptors from 0 on, and last the working folder's.
	fds []int
	// client is 0 for the guest's own scripts, and so is group, which gives them a new one.
	client, group, umask int
	// inherited describes the rest of a client's state, which a spare cannot take over.
	inherited string
}

// parseCommand sets mode and first. It reports false for an option that would change how Python starts.
func (o *order) parseCommand() bool {
	for o.first = 1; o.first < len(o.command); o.first++ {
		switch arg := o.command[o.first]; {
		case arg == "-u" && process.Getenv(o.env, "PYTHONUNBUFFERED") == "1":
		case arg == "-B" && process.Getenv(o.env, "PYTHONDONTWRITEBYTECODE") == "1":
		case arg == "-c" || arg == "-m":
			o.mode = arg
			o.first++
			return o.first < len(o.command)
		case arg == "-":
			o.mode = arg
			return true
		default:
			o.mode = modeFile
			return !strings.HasPrefix(arg, "-")
		}
	}
	o.mode = "-"
	return true
}

// encode gives the size of the order's text, and the text.
func (o order) encode() (size, text []byte) {
	fields := []string{o.mode, o.executable}
	for _, number := range []int{o.client, o.group, o.umask, o.first, len(o.command)} {
		fields = append(fields, strconv.Itoa(number))
	}
	text = []byte(strings.Join(slices.Concat(fields, o.command, o.env), "\x00"))
	return binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text
}

// switchName is the variable with which a caller asks for plain Pythons.
const switchName = "SANDBOX_WARM_PYTHON"

func turnedOff(env []string) bool { return process.Getenv(env, switchName) == "0" }

// startupVariables gives the variables that are read before a script begins, by
// Python, the C library, BLAS, or the .pth file of coverage. A spare applies TZ and PYTHONPATH itself.
func startupVariables(env []string) []string {
	prefixes := []string{
		"PYTHON", "_PYTHON", "__PYVENV", "HOME=", "LANG", "LC_", "LOCPATH=", "LD_", "GLIBC_", "MALLOC_", "OPENSSL_",
		"OMP_", "OPENBLAS_", "GOTO_", "MKL_", "NUMEXPR_", "NPY_", "COVERAGE_", "COV_CORE_",
	}
	return slices.Sorted(func(yield func(string) bool) {
		for _, pair := range env {
			isRead := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pair, prefix) })
			if isRead && !strings.HasPrefix(pair, "PYTHONPATH=") && !yield(pair) {
				return
			}
		}
	})
}
