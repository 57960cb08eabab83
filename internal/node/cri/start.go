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

func (s *stepper) start(ctx context.Context) error {
	w := s.worker
	c, _ := podstatus.Named(s.pod, s.Container)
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
		Tell: func(reason, message string) { s.tell(corev1.EventTypeNormal, reason, message) },
	})
	if err != nil {
		return err
	}
	config, err := s.configure(ctx, c.Spec, image)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return lifecycle.Obstacle{Reason: podstatus.ConfigError, Err: err}
	}
	// A runtime that is interrupted takes the container to have failed, which would count against it.
	id, err := w.runtime.CreateContainer(context.WithoutCancel(ctx), s.Sandbox.ID, config, sandbox)
	if err != nil {
		return lifecycle.Obstacle{Reason: "CreateContainerError", Err: plainly(err)}
	}
	s.tell(corev1.EventTypeNormal, "Created", "Created container: "+s.Container)
	if err := w.runtime.StartContainer(context.WithoutCancel(ctx), id); err != nil {
		return lifecycle.Obstacle{Reason: "RunContainerError", Err: plainly(err)}
	}
	s.tell(corev1.EventTypeNormal, "Started", "Started container "+s.Container)
	w.lastStart.Store(time.Now().UnixNano())
	w.started.ring()
	if hooks := c.Spec.Lifecycle; hooks != nil && hooks.PostStart != nil {
		if err := w.target(c.Spec, id, s.podIP).Call(ctx, hooks.PostStart); err != nil && ctx.Err() == nil {
			s.tell(corev1.EventTypeWarning, "FailedPostStartHook", "PostStartHook failed: "+err.Error())
			w.post(func() { w.memory.Probed(id, lifecycle.Health{Doom: "FailedPostStartHook"}) })
		}
	}
	return nil
}

// pullSecrets passes over those that are missing, since the image may need none of them.
func (s *stepper) pullSecrets(ctx context.Context) (secrets []*corev1.Secret) {
	for _, ref := range s.pod.Spec.ImagePullSecrets {
		secret, err := s.worker.sources.of(ctx, s.pod).Secret(ref.Name)
		if err != nil {
			s.tell(corev1.EventTypeWarning, "FailedToRetrieveImagePullSecret", fmt.Sprintf("The pull goes without the Secret %q: %v", ref.Name, err))
			continue
		}
		secrets = append(secrets, secret)
	}
	return secrets
}

// configure makes the files and mounts of a run.
func (s *stepper) configure(ctx context.Context, c *corev1.Container, image *runtimeapi.Image) (_ *runtimeapi.ContainerConfig, err error) {
	w := s.worker
	launch := translate.Launch{Attempt: s.Attempt, Image: image, HostsFile: w.folder.Hosts(), MessageFile: w.folder.Message(c.Name, s.Attempt)}
	if launch.Environment, err = w.machine.Environment(s.pod, c, s.podIP, w.known.services.all(), w.sources.of(ctx, s.pod)); err != nil {
		return nil, err
	}
	if launch.Mounts, err = s.mounts(c, launch.Environment); err != nil {
		return nil, err
	}
	if launch.Target, err = s.debugTarget(); err != nil {
		return nil, err
	}
	if launch.LogPath, err = filepath.Rel(w.folder.Logs(), w.folder.Log(c.Name, s.Attempt)); err != nil {
		return nil, err
	}
	machineHosts, _ := os.ReadFile("/etc/hosts")
	if err := errors.Join(writeFile(launch.HostsFile, translate.Hosts(s.pod, s.podIP, machineHosts), 0o644), writeFile(launch.MessageFile, nil, 0o666)); err != nil {
		return nil, err
	}
	return w.machine.Container(s.pod, c, launch)
}

// writeFile writes in place, since containers have the file itself mounted, and whatever the umask.
func writeFile(path string, content []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.Size() == int64(len(content)) { // a container can have made it any size
		if old, err := os.Open(path); err == nil {
			defer old.Close()
			if text, _ := io.ReadAll(io.LimitReader(old, info.Size())); bytes.Equal(text, content) {
				return nil
			}
		}
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, mode), os.Chmod(path, mode))
}

func (s *stepper) mounts(c *corev1.Container, environment translate.Environment) (mounts []*runtimeapi.Mount, _ error) {
	w := s.worker
	for i, mount := range c.VolumeMounts {
		v, mounted := (*w.volumes.Load())[mount.Name]
		if !mounted { // an ephemeral container is the first to use it
			return nil, fmt.Errorf("the volume %q is not mounted yet", mount.Name)
		}
		subPath, err := translate.SubPath(&mount, environment)
		if err != nil {
			return nil, err
		}
		if subPath != "" {
			part := filepath.Join(nodedir.Child(w.folder.SubPaths(), c.Name), strconv.Itoa(i))
			if err := volumes.BindSubPath(v.path, subPath, part, ptr.Deref(mount.MountPropagation, "") == corev1.MountPropagationBidirectional); err != nil {
				return nil, fmt.Errorf("cannot mount the subPath of the volume %q: %w", mount.Name, err)
			}
			v.path = part
		}
		mounts = append(mounts, w.machine.Mount(&mount, v.path, v.readOnly, v.own))
	}
	return mounts, nil
}

// debugTarget returns the ID of the container whose processes an ephemeral one asks to see.
func (s *stepper) debugTarget() (string, error) {
	for _, c := range s.pod.Spec.EphemeralContainers {
		if c.Name != s.Container || c.TargetContainerName == "" {
			continue
		}
		target := podstatus.Reported(s.pod, c.TargetContainerName)
		_, id, _ := strings.Cut(target.ContainerID, "://")
		run, err := s.worker.runtime.ContainerStatus(context.Background(), id, false)
		if err != nil || target.State.Running == nil || run.Status.Labels[translate.UIDLabel] != string(s.pod.UID) {
			return "", fmt.Errorf("the target container %q is not running", c.TargetContainerName)
		}
		return id, nil
	}
	return "", nil
}
