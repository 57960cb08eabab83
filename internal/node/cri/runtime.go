//go:build linux

package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	criapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	criclient "k8s.io/cri-client/pkg"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

const (
	// callTimeout bounds a call to the runtime, other than a pull and the wait for a container to stop.
	callTimeout    = 2 * time.Minute
	connectTimeout = 10 * time.Second
)

var defaultSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock"}

// A containerRuntime is a connection to a CRI runtime, with what the runtime has reported about itself.
type containerRuntime struct {
	criapi.RuntimeService
	images criapi.ImageManagerService

	endpoint, name, version string
	systemd                 bool
	cniConfDir              string
	cniBinDirs              []string
	features                translate.Features
}

func connectRuntime(ctx context.Context, endpoint string) (r *containerRuntime, err error) {
	socket := strings.TrimPrefix(endpoint, "unix://")
	if endpoint == "" {
		i := slices.IndexFunc(defaultSockets, exists)
		if i < 0 {
			return nil, fmt.Errorf("no container runtime listens at %s: install and start containerd or CRI-O, "+
				"or name its socket with --container-runtime-endpoint",
				strings.Join(defaultSockets, " or "))
		}
		socket = defaultSockets[i]
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	r = &containerRuntime{endpoint: "unix://" + socket}
	r.RuntimeService, err = criclient.NewRemoteRuntimeServiceBuilder().WithEndpoint(r.endpoint).
		WithConnectionTimeout(callTimeout).WithTracerProvider(nil).Build(ctx)
	if err == nil {
		r.images, err = criclient.NewRemoteImageServiceBuilder().WithEndpoint(r.endpoint).
			WithConnectionTimeout(callTimeout).WithTracerProvider(nil).Build(ctx)
	}
	if err == nil {
		err = r.queryInfo(ctx)
	}
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil, fmt.Errorf("the runtime at %s does not serve the CRI: "+
			`take "cri" out of disabled_plugins in /etc/containerd/config.toml, and restart containerd`, socket)
	case status.Code(err) == codes.Unavailable:
		return nil, fmt.Errorf("no container runtime answers at %s: start it, as with 'systemctl start containerd'", socket)
	case err != nil:
		return nil, fmt.Errorf("cannot use the container runtime at %s: %w", socket, err)
	}
	return r, nil
}

// containerdConfig is the part of containerd's configuration that the CRI has no field for. containerd includes it in a
// verbose status.
type containerdConfig struct {
	CNI struct {
		BinDir, ConfDir string
		BinDirs         []string
	}
	Containerd struct {
		DefaultRuntimeName string
		Runtimes           map[string]struct{ Options struct{ SystemdCgroup bool } }
	}
	EnableSelinux, DisableApparmor bool
}

func (r *containerRuntime) queryInfo(ctx context.Context) error {
	version, err := r.Version(ctx, "v1")
	if err != nil {
		return err
	}
	r.name, r.version = version.RuntimeName, strings.TrimPrefix(version.RuntimeVersion, "v")
	state, err := r.Status(ctx, true)
	if err != nil {
		return err
	}
	var config containerdConfig
	_ = json.Unmarshal([]byte(state.Info["config"]), &config) // other runtimes have other content here
	confDir, binDirs := config.CNI.ConfDir, append(slices.Clone(config.CNI.BinDirs), config.CNI.BinDir)
	if r.name == "cri-o" {
		// This fails behind a CRI proxy, and then the defaults apply.
		reported, _ := getCRIOConfig(ctx, strings.TrimPrefix(r.endpoint, "unix://"))
		confDir, binDirs = reported.Crio.Network.Dir, reported.Crio.Network.PluginDirs
	}
	// What a runtime does not report is assumed to be the default, which containerd and CRI-O share.
	r.cniConfDir = cmp.Or(confDir, "/etc/cni/net.d")
	r.cniBinDirs = slices.DeleteFunc(binDirs, func(dir string) bool { return dir == "" })
	if len(r.cniBinDirs) == 0 {
		r.cniBinDirs = []string{"/opt/cni/bin"}
	}
	r.systemd = config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName].Options.SystemdCgroup
	if reported, err := r.RuntimeConfig(ctx); err == nil && reported.Linux != nil { // containerd implements this from 2.0
		r.systemd = reported.Linux.CgroupDriver == runtimeapi.CgroupDriver_SYSTEMD
	}
	appArmor, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled")
	r.features = translate.Features{
		AppArmor:     strings.HasPrefix(string(appArmor), "Y") && !config.DisableApparmor,
		SELinux:      exists("/sys/fs/selinux/enforce") && (config.EnableSelinux || r.name != "containerd"),
		CgroupsV2:    hasCgroupsV2(),
		StrictGroups: state.GetFeatures().GetSupplementalGroupsPolicy(),
		RecursiveReadOnly: slices.ContainsFunc(state.RuntimeHandlers, func(handler *runtimeapi.RuntimeHandler) bool {
			return handler.Name == "" && handler.GetFeatures().GetRecursiveReadOnlyMounts()
		}),
	}
	return nil
}

// list returns the sandboxes and containers that have the labels.
func (r *containerRuntime) list(
	ctx context.Context, labels map[string]string,
) ([]*runtimeapi.PodSandbox, []*runtimeapi.Container, error) {
	sandboxes, err := r.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{LabelSelector: labels})
	if err != nil {
		return nil, nil, err
	}
	containers, err := r.ListContainers(ctx, &runtimeapi.ContainerFilter{LabelSelector: labels})
	return sandboxes, containers, err
}

func (r *containerRuntime) close() error {
	return errors.Join(r.Close(context.Background()), r.images.Close(context.Background()))
}

// unwrapGRPC returns a runtime's error without gRPC's "rpc error: code = ..." prefix.
func unwrapGRPC(err error) error {
	if reported, isRPC := status.FromError(err); isRPC && err != nil {
		return errors.New(reported.Message())
	}
	return err
}

// ignoreNotFound is like unwrapGRPC, but returns nil for NotFound.
func ignoreNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return unwrapGRPC(err)
}
