package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A file is one that the node writes into a volume, from the source that it names.
type file struct{ path, source string }

// maxFiles bounds the comparisons of paths, whose number grows with the square of that of the files.
const maxFiles = 200

// ofFiles warns of files that hide each other, because one's path is the other's or a folder above it.
func (w *warnings) ofFiles(v *corev1.Volume) {
	var kind string
	var files []file
	switch {
	case v.ConfigMap != nil:
		kind, files = fmt.Sprintf("ConfigMap %q", v.ConfigMap.Name), keyFiles("", v.ConfigMap.Items)
	case v.Secret != nil:
		kind, files = fmt.Sprintf("Secret %q", v.Secret.SecretName), keyFiles("", v.Secret.Items)
	case v.DownwardAPI != nil:
		kind, files = "DownwardAPI", downwardFiles("", v.DownwardAPI.Items)
	case v.Projected != nil:
		kind = "Projected"
		for _, source := range v.Projected.Sources {
			if source == (corev1.VolumeProjection{}) {
				w.texts = append(w.texts, fmt.Sprintf("volume %q (Projected) has no sources provided", v.Name))
			}
			files = append(files, projectedFiles(source)...)
		}
	}
	for i, f := range files[:min(len(files), maxFiles)] {
		for _, earlier := range files[:i] {
			if isWithin(f.path, earlier.path) || isWithin(earlier.path, f.path) {
				w.texts = append(w.texts, fmt.Sprintf("volume %q (%s): overlapping paths: %q%s with %q%s",
					v.Name, kind, f.path, f.source, earlier.path, earlier.source))
			}
		}
	}
}

func isWithin(path, folder string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimRight(folder, "/"))
	return found && (rest == "" || rest[0] == '/')
}

func keyFiles(source string, items []corev1.KeyToPath) (files []file) {
	for _, item := range items {
		files = append(files, file{item.Path, source})
	}
	return files
}

func downwardFiles(source string, items []corev1.DownwardAPIVolumeFile) (files []file) {
	for _, item := range items {
		files = append(files, file{item.Path, source})
	}
	return files
}

func projectedFiles(p corev1.VolumeProjection) []file {
	switch {
	case p.ConfigMap != nil:
		return keyFiles(fmt.Sprintf(" (ConfigMap %q)", p.ConfigMap.Name), p.ConfigMap.Items)
	case p.Secret != nil:
		return keyFiles(fmt.Sprintf(" (Secret %q)", p.Secret.Name), p.Secret.Items)
	case p.DownwardAPI != nil:
		return downwardFiles(" (DownwardAPI)", p.DownwardAPI.Items)
	case p.ServiceAccountToken != nil:
		return []file{{p.ServiceAccountToken.Path, " (ServiceAccountToken)"}}
	case p.ClusterTrustBundle != nil:
		return []file{{p.ClusterTrustBundle.Path, " (ClusterTrustBundle)"}}
	case p.PodCertificate != nil:
		const source = " (PodCertificate)"
		c := p.PodCertificate
		all := []file{{c.CredentialBundlePath, source}, {c.KeyPath, source}, {c.CertificateChainPath, source}}
		return slices.DeleteFunc(all, func(f file) bool { return f.path == "" })
	}
	return nil
}
