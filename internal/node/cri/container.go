//go:build linux

package cri

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/cri/images"
	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

func (s *stepRunner) start(ctx context.Context) error {
	w := s.worker
	c, _ := podstatus.FindContainer(s.pod, s.Container)
	if c.Role == podstatus.Ephemeral {
		if err := w.machine.CheckEphemeral(c.Spec); err != nil {
			return err
		}
	}
	sandbox, err := s.sandboxConfig(s.Sandbox.Attempt)
	if err != nil {
		return err
	}
	image, err := w.images.Ensure(ctx, images.Request{
		Container: c.Spec, Sandbox: sandbox, Secrets: func() []*corev1.Secret { return s.pullSecrets(ctx) },
		RecordEvent: func(reason, message string) { s.recordEvent(corev1.EventTypeNormal, reason, message) },
	})
	if err != nil {
		return err
	}
	config, err := s.containerConfig(ctx, c.Spec, image)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return lifecycle.WaitingError{Reason: podstatus.ConfigError, Err: err}
	}
	// These calls are never cancelled, because the runtime would record an interrupted start as a failure of the
	// container.
	id, err := w.runtime.CreateContainer(context.WithoutCancel(ctx), s.Sandbox.ID, config, sandbox)
	if err != nil {
		return lifecycle.WaitingError{Reason: "CreateContainerError", Err: unwrapGRPC(err)}
	}
	s.recordEvent(corev1.EventTypeNormal, "Created", "Created container: "+s.Container)
	if err := w.runtime.StartContainer(context.WithoutCancel(ctx), id); err != nil {
		return lifecycle.WaitingError{Reason: "RunContainerError", Err: unwrapGRPC(err)}
	}
	s.recordEvent(corev1.EventTypeNormal, "Started", "Started container "+s.Container)
	w.lastStart.Store(time.Now().UnixNano())
	w.relistTrigger.fire()
	if hooks := c.Spec.Lifecycle; hooks != nil && hooks.PostStart != nil {
		if err := w.target(c.Spec, id, s.podIP).RunHook(ctx, hooks.PostStart); err != nil && ctx.Err() == nil {
			s.recordEvent(corev1.EventTypeWarning, "FailedPostStartHook", "PostStartHook failed: "+err.Error())
			w.post(func() { w.state.SetHealth(id, lifecycle.Health{KillReason: "FailedPostStartHook"}) })
		}
	}
	return nil
}

// pullSecrets returns the Pod's image pull Secrets. It skips those that cannot be read, because the image may not need
// them.
func (s *stepRunner) pullSecrets(ctx context.Context) (secrets []*corev1.Secret) {
	for _, ref := range s.pod.Spec.ImagePullSecrets {
		secret, err := s.worker.sources.of(ctx, s.pod).Secret(ref.Name)
		if err != nil {
			s.recordEvent(corev1.EventTypeWarning, "FailedToRetrieveImagePullSecret",
				fmt.Sprintf("The pull goes without the Secret %q: %v", ref.Name, err))
			continue
		}
		secrets = append(secrets, secret)
	}
	return secrets
}

// containerConfig creates the files and subPath mounts of a container instance, and returns its CRI configuration.
func (s *stepRunner) containerConfig(
	ctx context.Context, c *corev1.Container, image *runtimeapi.Image,
) (_ *runtimeapi.ContainerConfig, err error) {
	w := s.worker
	options := translate.ContainerOptions{
		Attempt: s.Attempt, Image: image, HostsFile: w.folder.Hosts(), MessageFile: w.folder.Message(c.Name, s.Attempt),
	}
	options.Environment, err = w.machine.Environment(s.pod, c, s.podIP, w.caches.services.list(),
		w.sources.of(ctx, s.pod), s.readEnvFile)
	if err != nil {
		return nil, err
	}
	if options.Mounts, err = s.mounts(c, options.Environment); err != nil {
		return nil, err
	}
	if options.Target, err = s.debugTarget(); err != nil {
		return nil, err
	}
	if options.LogPath, err = filepath.Rel(w.folder.Logs(), w.folder.Log(c.Name, s.Attempt)); err != nil {
		return nil, err
	}
	machineHosts, _ := os.ReadFile("/etc/hosts")
	if err := errors.Join(
		writeFile(options.HostsFile, translate.Hosts(s.pod, s.podIP, machineHosts), 0o644),
		writeFile(options.MessageFile, nil, 0o666),
	); err != nil {
		return nil, err
	}
	return w.machine.Container(s.pod, c, options)
}

// maxEnvFileBytes bounds what a container can make the agent read.
const maxEnvFileBytes = 1 << 20

func (s *stepRunner) readEnvFile(volume, path string) ([]byte, error) {
	v, mounted := (*s.worker.volumes.Load())[volume]
	if !mounted { // no container mounts it, so it is empty
		return nil, fs.ErrNotExist
	}
	return volumes.ReadFile(v.path, path, maxEnvFileBytes)
}

// writeFile writes a file in place, because containers have that inode bind-mounted. It sets the mode regardless of the
// umask.
func writeFile(path string, content []byte, mode fs.FileMode) error {
	// Compare sizes before reading, because a container may have made the file huge.
	if info, err := os.Stat(path); err == nil && info.Size() == int64(len(content)) {
		if old, err := os.Open(path); err == nil {
			defer old.Close()
			if text, _ := io.ReadAll(io.LimitReader(old, info.Size())); bytes.Equal(text, content) {
				return nil
			}
		}
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, mode), os.Chmod(path, mode))
}

func (s *stepRunner) mounts(c *corev1.Container, environment translate.Environment) (mounts []*runtimeapi.Mount, _ error) {
	w := s.worker
	for i, mount := range c.VolumeMounts {
		v, mounted := (*w.volumes.Load())[mount.Name]
		if !mounted { // only a new ephemeral container uses it
			return nil, fmt.Errorf("the volume %q is not mounted yet", mount.Name)
		}
		subPath, err := translate.SubPath(&mount, environment)
		if err != nil {
			return nil, err
		}
		if subPath != "" {
			part := filepath.Join(nodedir.Child(w.folder.SubPaths(), c.Name), strconv.Itoa(i))
			bidirectional := ptr.Deref(mount.MountPropagation, "") == corev1.MountPropagationBidirectional
			if err := volumes.BindSubPath(v.path, subPath, part, bidirectional); err != nil {
				return nil, fmt.Errorf("cannot mount the subPath of the volume %q: %w", mount.Name, err)
			}
			v.path = part
		}
		mounts = append(mounts, w.machine.Mount(&mount, v.path, v.readOnly, v.managed))
	}
	return mounts, nil
}

// debugTarget returns the ID of the container whose PID namespace an ephemeral container asks to join, or "".
func (s *stepRunner) debugTarget() (string, error) {
	for _, c := range s.pod.Spec.EphemeralContainers {
		if c.Name != s.Container || c.TargetContainerName == "" {
			continue
		}
		target := podstatus.FindStatus(s.pod, c.TargetContainerName)
		_, id, _ := strings.Cut(target.ContainerID, "://")
		instance, err := s.worker.runtime.ContainerStatus(context.Background(), id, false)
		if err != nil || target.State.Running == nil || instance.Status.Labels[translate.UIDLabel] != string(s.pod.UID) {
			return "", fmt.Errorf("the target container %q is not running", c.TargetContainerName)
		}
		return id, nil
	}
	return "", nil
}
