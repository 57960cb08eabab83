package admit

import (
	"cmp"
	_ "crypto/sha256" // A digest in an image name is valid only if its hash is linked in.
	_ "crypto/sha512"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ParseImage parses the name of an image. The error is the message for the reason InvalidImageName.
func ParseImage(name string) (reference.Named, error) {
	parsed, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return nil, fmt.Errorf("cannot parse the image name %q: %w", name, err)
	}
	return parsed, nil
}

// An ImageUser is whom an image runs as. It has either a number or a name.
type ImageUser struct {
	UID  *int64
	Name string
}

// CheckNonRoot returns why a container with runAsNonRoot must not start. The image's user is nil if it is unknown.
func CheckNonRoot(pod *corev1.Pod, c *corev1.Container, image *ImageUser) error {
	shared := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	switch user := cmp.Or(own.RunAsUser, shared.RunAsUser); {
	case !ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false):
	case user != nil && *user == 0:
		return errors.New("container's runAsUser breaks non-root policy")
	case user != nil || image == nil:
	case image.UID == nil && image.Name != "":
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), "+
			"cannot verify user is non-root", image.Name)
	case ptr.Deref(image.UID, 0) == 0:
		return errors.New("container has runAsNonRoot and image will run as root")
	}
	return nil
}

// SubPath returns a mount's subPath, or its expanded subPathExpr. It returns "" if the whole volume is mounted.
func SubPath(mount *corev1.VolumeMount, lookUp func(variable string) (string, bool)) (string, error) {
	sub := mount.SubPath
	if mount.SubPathExpr != "" {
		var missing []string
		sub = Expand(mount.SubPathExpr, func(name string) (string, bool) {
			value, _ := lookUp(name)
			if value == "" {
				missing = append(missing, name)
			}
			return value, true
		})
		if len(missing) > 0 {
			return "", fmt.Errorf("the subPathExpr of the volume %q needs a value for %s", mount.Name, missing)
		}
	}
	if sub != "" && !filepath.IsLocal(sub) { // the message omits the path, which may come from a Secret
		return "", fmt.Errorf("the subPath of the volume %q leads out of it", mount.Name)
	}
	return sub, nil
}

// Expand replaces $(NAME) if the name is known, and $$ with $.
func Expand(text string, lookUp func(name string) (string, bool)) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		name, rest, closed := strings.Cut(after, ")")
		if !closed || !strings.HasPrefix(name, "(") {
			out.WriteByte('$')
			text = strings.TrimPrefix(after, "$")
			continue
		}
		value, known := lookUp(name[1:])
		if !known {
			value = "$" + name + ")"
		}
		out.WriteString(value)
		text = rest
	}
}
