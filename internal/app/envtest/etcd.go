package envtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/setpoint/setpoint/internal/base/version"
)

// RunEtcd answers envtest's health check until the context ends. It stores nothing: the API server has its own store.
func RunEtcd(ctx context.Context, args []string, out Output) error {
	flags := newCommandLine(Etcd, out, map[string]string{"true": "Setpoint " + version.Setpoint() + ", standing in for etcd"})
	urls := flags.String("listen-client-urls", "", "the first of these `URLs` answers /health")
	for _, name := range []string{"advertise-client-urls", "listen-peer-urls", "data-dir"} {
		flags.String(name, "", "ignored")
	}
	if run, err := flags.parse(args); !run {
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
