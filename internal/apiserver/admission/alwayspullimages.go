package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// alwaysPullImages makes every Pod pull its images, so that none runs one that another's credentials fetched.
func alwaysPullImages(*Env) plugin {
	return plugin{
		mutate: func(_ context.Context, r request) error {
			if pod, ok := withNewImages(r); ok {
				for _, c := range containers(pod) {
					c.ImagePullPolicy = corev1.PullAlways
				}
				for _, volume := range pod.Spec.Volumes {
					if volume.Image != nil {
						volume.Image.PullPolicy = corev1.PullAlways
					}
				}
			}
			return nil
		},
		validate: func(_ context.Context, r request) error {
			if pod, ok := withNewImages(r); ok {
				for containerType, c := range containers(pod) {
					if c.ImagePullPolicy != corev1.PullAlways {
						return r.forbid("the imagePullPolicy of %s %s is %s, and must be Always",
							containerType, c.Name, c.ImagePullPolicy)
					}
				}
				for _, volume := range pod.Spec.Volumes {
					if volume.Image != nil && volume.Image.PullPolicy != corev1.PullAlways {
						return r.forbid("the pullPolicy of volume %s is %s, and must be Always", volume.Name, volume.Image.PullPolicy)
					}
				}
			}
			return nil
		},
	}
}

// withNewImages returns the Pod if the request gives it an image that it did not have.
func withNewImages(r request) (*corev1.Pod, bool) {
	pod, old, ok := updated[*corev1.Pod](r, "", "ephemeralcontainers")
	if !ok {
		return created[*corev1.Pod](r)
	}
	had := map[string]bool{}
	for _, c := range containers(old) {
		had[c.Image] = true
	}
	for _, c := range containers(pod) {
		if !had[c.Image] {
			return pod, true
		}
	}
	return nil, false
}
