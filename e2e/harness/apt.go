package harness

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"path"
	"testing/fstest"
)

// AptSource is the line of sources.list for the mirror that [World.ServeApt] starts.
const AptSource = "deb [trusted=yes] http://index.example:8080/ ./"

// Deb is a Debian package.
type Deb struct {
	Name, Depends string
	// Postinst is the shell script that runs as root after Files have been unpacked.
	Postinst string
	// Files maps paths, with no slash in front, to their content. All are executable.
	Files map[string]string
}

// ServeApt runs an apt mirror with these packages at [Index], until the running test ends.
func (w *World) ServeApt(debs ...Deb) {
	w.t.Helper()
	mirror, index := fstest.MapFS{}, []byte{}
	for _, deb := range debs {
		control := "Package: " + deb.Name + "\nVersion: 1.0\nArchitecture: all\nMaintainer: nobody\nDescription: a mock\n"
		if deb.Depends != "" {
			control += "Depends: " + deb.Depends + "\n"
		}
		file := []byte("!<arch>\n")
		add := func(name string, content []byte) { // Every size here is even, so none needs padding.
			file = fmt.Appendf(file, "%-16s%-12d%-6d%-6d%-8o%-10d`\n%s", name, 0, 0, 0, 0o644, len(content), content)
		}
		add("debian-binary", []byte("2.0\n"))
		add("control.tar", w.tar(map[string]string{"control": control, "postinst": "#!/bin/sh\nset -e\n" + deb.Postinst}))
		add("data.tar", w.tar(deb.Files))
		mirror[deb.Name+".deb"] = &fstest.MapFile{Data: file}
		index = fmt.Appendf(index, "%sFilename: %s.deb\nSize: %d\nSHA256: %s\n\n", control, deb.Name, len(file), Digest(bytes.NewReader(file)))
	}
	mirror["Packages"] = &fstest.MapFile{Data: index}
	server := &http.Server{Handler: http.FileServerFS(mirror), ReadHeaderTimeout: Patience}
	listener := w.Outside.listen(net.JoinHostPort(Index, "8080"))
	go func() { _ = server.Serve(listener) }() // it ends with its socket
}

func (w *World) tar(files map[string]string) []byte {
	w.t.Helper()
	tree := fstest.MapFS{}
	for name, content := range files {
		tree[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o755}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			tree[dir] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
		}
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	check(w.t, archive.AddFS(tree))
	check(w.t, archive.Close())
	return packed.Bytes()
}
