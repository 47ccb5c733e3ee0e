package e2e

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// imageChecks runs a file of e2e/testdata/image in a session. Warnings and log lines fail it too.
func imageChecks(t *testing.T, name string) {
	t.Helper()
	s := start(t, oneCPU(t)).Create(api.CreateRequest{MemoryMB: 1024})
	s.Write(name, string(given(os.ReadFile(filepath.Join("testdata", "image", name)))(t)))
	equal(t, "stderr", s.ExecFor(80, "pytest -q -s -p no:logging -p no:cacheprovider "+name).OK().Stderr, "")
}

func TestDefaultImageHasTheDataStack(t *testing.T) {
	t.Parallel()
	imageChecks(t, "test_stack.py")
}

func TestDefaultImageReadsAndWritesTables(t *testing.T) {
	t.Parallel()
	imageChecks(t, "test_formats.py")
}

func TestDefaultImageDrawsCJKLabels(t *testing.T) {
	t.Parallel()
	imageChecks(t, "test_fonts.py")
}

// What these imports load costs every session time and memory.
func TestDefaultImageImportsNoOptionalPackage(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	s.Exec(`/usr/bin/python3 -c '
import sys, pandas, matplotlib.pyplot as plt
pandas.Series([-1, 2]).plot(title="é")
plt.savefig("plot.png")
files = {name: getattr(module, "__file__", None) or "" for name, module in sys.modules.items() if "." not in name}
print(*sorted(name for name, file in files.items() if "dist-packages" in file), plt.matplotlib.font_manager._cjk_seen)'
		find /usr/lib/python3* /usr/local/lib -maxdepth 3 -name '*.pth'`).
		Prints("PIL cycler dateutil kiwisolver matplotlib numpy packaging pandas pyparsing pytz False\n")
}

func TestDefaultImageIsSmallAndCompiled(t *testing.T) {
	t.Parallel()
	harness.Require(t)
	const block, limit = 4096, 1_200_000_000
	var size int64
	sources, compiled := map[string]uint32{}, map[string]uint32{} // by the bytecode's path, the source's time
	walkDefaultImage(t, func(file *tar.Header, content io.Reader) {
		size += max(block, (file.Size+block-1)/block*block)
		dir, name := path.Split(file.Name)
		if file.Typeflag != tar.TypeReg || !strings.Contains(dir, "lib/python3") {
			return
		}
		if module, ok := strings.CutSuffix(name, ".py"); ok {
			sources[dir+"__pycache__/"+module+".cpython-313.pyc"] = uint32(file.ModTime.Unix())
		} else if path.Ext(name) == ".pyc" {
			var header struct{ Magic, Flags, SourceTime uint32 }
			check(t, binary.Read(content, binary.LittleEndian, &header))
			compiled[file.Name] = header.SourceTime
		}
	})
	if size > limit || len(sources) == 0 {
		t.Errorf("the image unpacks to %d bytes, of %d allowed, and has %d Python files", size, limit, len(sources))
	}
	for name, modified := range sources {
		if compiled[name] != modified {
			t.Fatalf("%s is missing or stale", name)
		}
	}
}

// walkDefaultImage visits the files of image.tar's one layer, which is its only large entry.
func walkDefaultImage(t *testing.T, visit func(*tar.Header, io.Reader)) {
	t.Helper()
	file := given(os.Open(harness.Bin("image.tar")))(t)
	defer file.Close()
	archive := tar.NewReader(file)
	for given(archive.Next())(t).Size < 1<<20 {
		continue
	}
	for layer := tar.NewReader(archive); ; {
		header, err := layer.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		check(t, err)
		visit(header, layer)
	}
}

const codingImage = harness.CodingImage

// startCoding starts a daemon that allows the image of packaging/coding.Dockerfile.
func startCoding(t *testing.T, settings ...string) *harness.Daemon {
	t.Helper()
	return start(t, append(settings, "SANDBOX_ALLOWED_IMAGES="+codingImage)...)
}

func TestCodingImageCompilesAndRunsNode(t *testing.T) {
	t.Parallel()
	d := startCoding(t)
	s := d.Create(api.CreateRequest{Image: codingImage})
	s.Write("a.c", "#include <stdio.h>\nint main(void) { puts(\"C\"); }\n")
	s.Write("b.cc", "#include <cstdio>\nint main() { std::puts(\"C++\"); }\n")
	s.Write("package.json", `{"scripts": {"test": "node -p 6*7"}}`)
	s.ExecFor(80, "make -s a b && ./a && ./b && npm test --silent --no-update-notifier").Prints("C\nC++\n42\n")
	s.Run("import duckdb; print(duckdb.sql('select 1').fetchone())").Prints("(1,)\n")

	t.Log("with Node, JavaScript is a language of E2B's interpreter")
	s.Delete()
	sdkTests(t, d.Key("team"), "current", "javascript.mjs", "IMAGE="+codingImage)
}
