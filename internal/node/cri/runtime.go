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
	callTimeout  = 2 * time.Minute
	helloTimeout = 10 * time.Second
)

var usualSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock"}

// A containerRuntime is a connection to one, and what it has said of itself.
type containerRuntime struct {
	criapi.RuntimeService
	images criapi.ImageManagerService

	endpoint, name, version string
	systemd                 bool
	cniConfDir              string
	cniBinDirs              []string
	can                     translate.Abilities
}

func connectRuntime(ctx context.Context, endpoint string) (r *containerRuntime, err error) {
	socket := strings.TrimPrefix(endpoint, "unix://")
	if endpoint == "" {
		i := slices.IndexFunc(usualSockets, exists)
		if i < 0 {
			return nil, fmt.Errorf("no container runtime listens at %s: install and start containerd or CRI-O, or name its socket with --container-runtime-endpoint",
				strings.Join(usualSockets, " or "))
		}
		socket = usualSockets[i]
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	r = &containerRuntime{endpoint: "unix://" + socket}
	r.RuntimeService, err = criclient.NewRemoteRuntimeServiceBuilder().WithEndpoint(r.endpoint).WithConnectionTimeout(callTimeout).WithTracerProvider(nil).Build(ctx)
	if err == nil {
		r.images, err = criclient.NewRemoteImageServiceBuilder().WithEndpoint(r.endpoint).WithConnectionTimeout(callTimeout).WithTracerProvider(nil).Build(ctx)
	}
	if err == nil {
		err = r.interview(ctx)
	}
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil, fmt.Errorf(`the runtime at %s does not serve the CRI: take "cri" out of disabled_plugins in /etc/containerd/config.toml, and restart containerd`, socket)
	case status.Code(err) == codes.Unavailable:
		return nil, fmt.Errorf("no container runtime answers at %s: start it, as with 'systemctl start containerd'", socket)
	case err != nil:
		return nil, fmt.Errorf("cannot use the container runtime at %s: %w", socket, err)
	}
	return r, nil
}

// containerdConfig is the part of containerd's that it tells in a verbose status, and that the CRI has no field for.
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

func (r *containerRuntime) interview(ctx context.Context) error {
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
	_ = json.Unmarshal([]byte(state.Info["config"]), &config) // another runtime tells other things
	confDir, binDirs := config.CNI.ConfDir, append(config.CNI.BinDirs, config.CNI.BinDir)
	if r.name == "cri-o" {
		told, _ := askCRIO(ctx, strings.TrimPrefix(r.endpoint, "unix://")) // a proxy for the CRI does not pass it on
		confDir, binDirs = told.Crio.Network.Dir, told.Crio.Network.PluginDirs
	}
	// Where a runtime does not tell, it is taken to have the defaults, which containerd and CRI-O share.
	r.cniConfDir, r.cniBinDirs = cmp.Or(confDir, "/etc/cni/net.d"), slices.DeleteFunc(binDirs, func(dir string) bool { return dir == "" })
	if len(r.cniBinDirs) == 0 {
		r.cniBinDirs = []string{"/opt/cni/bin"}
	}
	r.systemd = config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName].Options.SystemdCgroup
	if told, err := r.RuntimeConfig(ctx); err == nil && told.Linux != nil { // containerd has it from 2.0
		r.systemd = told.Linux.CgroupDriver == runtimeapi.CgroupDriver_SYSTEMD
	}
	appArmor, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled")
	r.can = translate.Abilities{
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
func (r *containerRuntime) list(ctx context.Context, labels map[string]string) ([]*runtimeapi.PodSandbox, []*runtimeapi.Container, error) {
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

// plainly takes gRPC's wrapping off a runtime's error.
func plainly(err error) error {
	if told, isRPC := status.FromError(err); isRPC && err != nil {
		return errors.New(told.Message())
	}
	return err
}

// unlessGone drops the error about something that no longer exists.
func unlessGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return plainly(err)
}
