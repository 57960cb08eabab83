//go:build linux

package cri

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// crio is a CRI server that answers the agent's first requests as CRI-O does.
type crio struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
}

func (crio) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{
		Version: "0.1.0", RuntimeName: "cri-o", RuntimeVersion: "1.33.0", RuntimeApiVersion: "v1",
	}, nil
}

func (crio) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{
		Status: &runtimeapi.RuntimeStatus{
			Conditions: []*runtimeapi.RuntimeCondition{{Type: runtimeapi.RuntimeReady}, {Type: runtimeapi.NetworkReady}},
		},
		Info: map[string]string{"config": `{"sandboxImage": "pause"}`},
	}, nil
}

func (crio) ImageFsInfo(context.Context, *runtimeapi.ImageFsInfoRequest) (*runtimeapi.ImageFsInfoResponse, error) {
	return &runtimeapi.ImageFsInfoResponse{}, nil
}

func TestCNIFoldersComeFromCRIOsConfiguration(t *testing.T) {
	for config, want := range map[string]string{
		"": "/etc/cni/net.d [/opt/cni/bin]",
		"[crio]\n  [crio.network]\n    network_dir = \"/cni\"\n    plugin_dirs = [\"/a\", \"/b\"]\n": "/cni [/a /b]",
	} {
		rpc, router := grpc.NewServer(), http.NewServeMux()
		runtimeapi.RegisterRuntimeServiceServer(rpc, crio{})
		runtimeapi.RegisterImageServiceServer(rpc, crio{})
		router.Handle("/", rpc)
		if config != "" {
			router.HandleFunc("GET /config", func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, config)
			})
		}
		server := &http.Server{Handler: router, Protocols: &http.Protocols{}}
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		socket := filepath.Join(t.TempDir(), "s")
		listener, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })

		runtime, err := connectRuntime(t.Context(), socket)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = runtime.close() })
		if got := fmt.Sprint(runtime.cniConfDir, " ", runtime.cniBinDirs); got != want {
			t.Errorf("%q: got %s, want %s", config, got, want)
		}
	}
}
