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

// Every machine has a registry on its loopback, with these images. Each has busybox, and sleeps until SIGTERM.
const (
	Image      = "localhost:5000/busybox:1"
	OtherImage = "localhost:5000/busybox:2"
	// PrivateImage needs User and Password.
	PrivateImage = "localhost:5000/private:1"
	User         = "someone"
	Password     = "open sesame"
	// MirroredImage needs them too. The runtime first tries a mirror, which asks for credentials and has no images.
	MirroredImage = "127.0.0.1:5000/mirrored:1"
	// TokenImage needs IdentityToken.
	TokenImage    = "localhost:5000/token:1"
	IdentityToken = "refresh me"
)

const manifestType = "application/vnd.oci.image.manifest.v1+json"

type image struct {
	manifest []byte
	blobs    map[string][]byte
}

// images returns the images by the name of their repository. Each has a different ID.
var images = sync.OnceValues(func() (map[string]image, error) {
	layer, err := busyboxLayer()
	layerDigest, all := digest(layer), map[string]image{}
	for _, name := range []string{"busybox", "private", "mirrored", "token"} {
		config := fmt.Appendf(nil,
			`{"architecture": %q, "os": "linux", "author": %q, "rootfs": {"type": "layers", "diff_ids": [%q]},
			"config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]}}`,
			runtime.GOARCH, name, layerDigest)
		manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q,
			"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": %q, "size": %d},
			"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": %q, "size": %d}]}`,
			manifestType, digest(config), len(config), layerDigest, len(layer))
		all[name] = image{manifest, map[string][]byte{layerDigest: layer, digest(config): config}}
	}
	return all, err
})

// MirrorRequests returns how many requests the mirror of MirroredImage has received, and how many of those had
// credentials.
func (m *Machine) MirrorRequests() (all, withCredentials int) {
	return int(m.mirrorRequests.Load()), int(m.mirrorLogins.Load())
}

func challenge(w http.ResponseWriter, scheme string) {
	w.Header().Set("WWW-Authenticate", scheme)
	http.Error(w, "who is there?", http.StatusUnauthorized)
}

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
			err = errors.Join(err,
				files.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
		}
	}
	err = errors.Join(err, writeErr, files.Close())
	return layer.Bytes(), err
}

func (m *Machine) serveImages() (io.Closer, error) {
	served, err := images()
	if err != nil {
		return nil, err
	}
	listener, err := inNetwork(m, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:5000") })
	if err != nil {
		return nil, err
	}
	router := http.NewServeMux()
	router.HandleFunc("GET /mirror/", func(w http.ResponseWriter, req *http.Request) {
		m.mirrorRequests.Add(1)
		if req.Header.Get("Authorization") != "" {
			m.mirrorLogins.Add(1)
			http.NotFound(w, req)
			return
		}
		challenge(w, `Basic realm="mirror"`)
	})
	router.HandleFunc("/token", func(w http.ResponseWriter, req *http.Request) {
		if req.PostFormValue("refresh_token") != IdentityToken {
			http.Error(w, "who is there?", http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, `{"access_token": "granted"}`)
	})
	router.HandleFunc("GET /v2/{name}/{kind}/{reference}", func(w http.ResponseWriter, req *http.Request) {
		name := req.PathValue("name")
		content := served[name].blobs[req.PathValue("reference")]
		if req.PathValue("kind") == "manifests" {
			content = served[name].manifest
			w.Header().Set("Content-Type", manifestType)
		}
		switch user, password, _ := req.BasicAuth(); {
		case (name == "private" || name == "mirrored") && (user != User || password != Password):
			challenge(w, `Basic realm="registry"`)
		case name == "token" && req.Header.Get("Authorization") != "Bearer granted":
			challenge(w, `Bearer realm="http://localhost:5000/token",service="registry"`)
		case content == nil:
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
