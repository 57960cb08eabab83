package envtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"github.com/setpoint/setpoint/internal/base/version"
)

// RunEtcd answers envtest's health check until the context ends. It stores nothing itself, and only tells the API
// server its folder: see chooseStorage.
func RunEtcd(ctx context.Context, args []string, out Output) error {
	flags := newCommandLine(Etcd, out, map[string]string{"true": "Setpoint " + version.Setpoint() + ", standing in for etcd"})
	urls := flags.String("listen-client-urls", "", "the first of these `URLs` answers /health")
	dataDir := flags.String("data-dir", "", "`folder` in which the API server keeps the objects (default: in its memory)")
	limits := refusal{"max-request-bytes", only("1572864"), "an object can always take 1.5 MiB, and no more"}
	flags.declareHidden("advertise-client-urls listen-peer-urls unsafe-no-fsync? " + limits.names)
	if run, err := flags.parse(args); !run {
		return err
	}
	for _, name := range flags.unknown(args) { // etcd's other flags change nothing that a client of the API server sees
		flags.warn("the flag %q has no effect in Setpoint", "--"+name)
	}
	if err := flags.checkRefusals([]refusal{limits}); err != nil {
		return err
	}
	folder, err := filepath.Abs(*dataDir)
	if err != nil {
		return err
	}
	var address *url.URL
	if list := commaList(*urls); len(list) > 0 {
		address, _ = url.Parse(list[0])
	}
	if address == nil || address.Scheme != "http" || address.Hostname() == "" {
		return fmt.Errorf("--listen-client-urls is %q: give http://HOST:PORT", *urls)
	}
	listener, err := net.Listen("tcp", address.Host)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"health":"true"}`)
	})
	routes.HandleFunc("GET "+dataDirPath, func(w http.ResponseWriter, _ *http.Request) {
		if *dataDir != "" {
			_, _ = io.WriteString(w, folder)
		}
	})
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this is Setpoint standing in for etcd, and it holds no data", http.StatusNotImplemented)
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
