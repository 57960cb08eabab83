package translate

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A File is one file of a projected volume.
type File struct {
	Content      []byte
	Mode         fs.FileMode
	Owner, Group int
}

// Files maps paths to files. Each path is clean, and stays inside the volume.
type Files map[string]File

// Projection returns a ConfigMap, Secret, downward API or projected volume in the form of a projected one. It returns
// nil for any other volume.
func Projection(volume *corev1.Volume) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, Sources: []corev1.VolumeProjection{source}}
	}
	if from := volume.ConfigMap; from != nil {
		return one(from.DefaultMode, corev1.VolumeProjection{
			ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: from.LocalObjectReference, Items: from.Items, Optional: from.Optional,
			},
		})
	}
	if from := volume.Secret; from != nil {
		name := corev1.LocalObjectReference{Name: from.SecretName}
		return one(from.DefaultMode, corev1.VolumeProjection{
			Secret: &corev1.SecretProjection{LocalObjectReference: name, Items: from.Items, Optional: from.Optional},
		})
	}
	if from := volume.DownwardAPI; from != nil {
		return one(from.DefaultMode, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: from.Items}})
	}
	return volume.Projected
}

// Project returns the files of a volume.
func (m Machine) Project(pod *corev1.Pod, volume *corev1.ProjectedVolumeSource, sources Sources) (Files, error) {
	p := projector{m, pod, sources, ptr.Deref(volume.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode), Files{}}
	for _, source := range volume.Sources {
		var err error
		switch {
		case source.ConfigMap != nil:
			err = p.addKeys(reference{name: source.ConfigMap.Name, optional: source.ConfigMap.Optional},
				source.ConfigMap.Items)
		case source.Secret != nil:
			err = p.addKeys(reference{secret: true, name: source.Secret.Name, optional: source.Secret.Optional},
				source.Secret.Items)
		case source.DownwardAPI != nil:
			err = p.addFields(source.DownwardAPI.Items)
		case source.ServiceAccountToken != nil:
			err = p.addToken(source.ServiceAccountToken)
		}
		if err != nil {
			return nil, err
		}
	}
	return p.files, nil
}

// NestedMounts returns the paths inside a volume at which some container mounts another volume.
func NestedMounts(pod *corev1.Pod, volume string) (paths []string) {
	for _, c := range podstatus.AllContainers(pod) {
		for _, outer := range c.Spec.VolumeMounts {
			for _, inner := range c.Spec.VolumeMounts {
				below, nested := strings.CutPrefix(path.Join("/", inner.MountPath), path.Join("/", outer.MountPath)+"/")
				if nested && outer.Name == volume && outer.SubPath+outer.SubPathExpr == "" {
					paths = append(paths, below)
				}
			}
		}
	}
	return paths
}

type projector struct {
	Machine
	pod         *corev1.Pod
	sources     Sources
	defaultMode int32
	files       Files
}

func (p projector) fsGroup() *int64 {
	return ptr.Deref(p.pod.Spec.SecurityContext, corev1.PodSecurityContext{}).FSGroup
}

func (p projector) add(name string, content []byte, mode *int32, owner int64) error {
	// Names that begin with two dots are reserved for atomic updates, as in ..data.
	name = path.Clean(name)
	if !filepath.IsLocal(name) || name == "." || strings.HasPrefix(name, "..") {
		return fmt.Errorf("the path %q is not one inside the volume", name)
	}
	file := File{Content: content, Mode: fs.FileMode(ptr.Deref(mode, p.defaultMode)).Perm(), Owner: int(owner)}
	if group := p.fsGroup(); group != nil {
		file.Group, file.Mode = int(*group), file.Mode|0o440
	}
	p.files[name] = file
	return nil
}

func (p projector) addKeys(source reference, items []corev1.KeyToPath) error {
	data, err := source.read(p.sources, true)
	if len(items) == 0 {
		for key, content := range data {
			err = cmp.Or(err, p.add(key, content, nil, 0))
		}
	}
	for _, item := range items {
		if content, present := data[item.Key]; present {
			err = cmp.Or(err, p.add(item.Path, content, item.Mode, 0))
		} else {
			err = cmp.Or(err, source.missingKey(item.Key, p.pod))
		}
	}
	return err
}

func (p projector) addFields(items []corev1.DownwardAPIVolumeFile) error {
	for _, item := range items {
		var value string
		var err error
		if item.FieldRef != nil {
			value, err = p.podField(p.pod, "", item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			value, err = p.resourceField(p.pod, "", item.ResourceFieldRef)
		}
		if err := cmp.Or(err, p.add(item.Path, []byte(value), item.Mode, 0)); err != nil {
			return err
		}
	}
	return nil
}

// addToken makes the token unreadable to other users, if the spec says which user or group will read it.
func (p projector) addToken(source *corev1.ServiceAccountTokenProjection) error {
	token, err := p.sources.Token(source)
	if err != nil {
		return err
	}
	var mode *int32
	user := soleUser(p.pod)
	if user != nil || p.fsGroup() != nil {
		mode = new(int32(0o600))
	}
	return p.add(source.Path, []byte(token), mode, ptr.Deref(user, 0))
}

// soleUser returns the user as which all the Pod's containers run, if there is one.
func soleUser(pod *corev1.Pod) (sole *int64) {
	shared := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser
	for _, c := range podstatus.AllContainers(pod) {
		if c.Role == podstatus.Ephemeral {
			break
		}
		user := cmp.Or(ptr.Deref(c.Spec.SecurityContext, corev1.SecurityContext{}).RunAsUser, shared)
		if user == nil || sole != nil && *sole != *user {
			return nil
		}
		sole = user
	}
	return sole
}
