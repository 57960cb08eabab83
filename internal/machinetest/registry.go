//go:build linux

package machinetest

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"
)

// Every machine has a registry on its loopback, with one image under these names. It has busybox, and sleeps until SIGTERM.
const (
	Image      = "localhost:5000/busybox:1"
	OtherImage = "localhost:5000/busybox:2"
	// PrivateImage is for User with Password.
	PrivateImage = "localhost:5000/private:1"
	User         = "someone"
	Password     = "open sesame"
)

const manifestType = "application/vnd.oci.image.manifest.v1+json"

type image struct {
	manifest []byte
	blobs    map[string][]byte
}

var busybox = sync.OnceValues(func() (image, error) {
	layer, err := busyboxLayer()
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [%q]},
		"config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]}}`, runtime.GOARCH, digest(layer))
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q,
		"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": %q, "size": %d},
		"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": %q, "size": %d}]}`,
		manifestType, digest(config), len(config), digest(layer), len(layer))
	return image{manifest, map[string][]byte{digest(layer): layer, digest(config): config}}, err
})

func digest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func busyboxLayer() ([]byte, error) {
	program, readErr := os.ReadFile("/bin/busybox")
	applets, listErr := exec.Command("/bin/busybox", "--list").Output()
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	err := errors.Join(readErr, listErr,
		files.WriteHeader(&tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}),
		files.WriteHeader(&tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}),
		files.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
	_, writeErr := files.Write(program)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			err = errors.Join(err, files.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
		}
	}
	err = errors.Join(err, writeErr, files.Close())
	return layer.Bytes(), err
}

func (m *Machine) serveImages() (io.Closer, error) {
	served, err := busybox()
	if err != nil {
		return nil, err
	}
	listener, err := inNetwork(m, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:5000") })
	if err != nil {
		return nil, err
	}
	router := http.NewServeMux()
	router.HandleFunc("GET /v2/{name}/{kind}/{reference}", func(w http.ResponseWriter, req *http.Request) {
		content, name := served.blobs[req.PathValue("reference")], req.PathValue("name")
		if req.PathValue("kind") == "manifests" {
			content = served.manifest
			w.Header().Set("Content-Type", manifestType)
		}
		switch user, password, _ := req.BasicAuth(); {
		case name == "private" && (user != User || password != Password):
			w.Header().Set("WWW-Authenticate", `Basic realm="registry"`)
			http.Error(w, "who is there?", http.StatusUnauthorized)
		case name != "private" && name != "busybox" || content == nil:
			http.NotFound(w, req)
		default:
			w.Header().Set("Docker-Content-Digest", digest(content))
			http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(content))
		}
	})
	server := &http.Server{Handler: router}
	go func() { _ = server.Serve(listener) }() // until Close
	return server, nil
}
