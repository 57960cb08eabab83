package translate

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
)

// A reference names a ConfigMap or a Secret.
type reference struct {
	secret   bool
	name     string
	optional *bool
}

// read returns the object's data. It returns neither data nor an error for an optional object that does not exist.
func (r reference) read(sources Sources, withBinary bool) (data map[string][]byte, err error) {
	if r.secret {
		var secret *corev1.Secret
		secret, err = sources.Secret(r.name)
		if err == nil {
			return secret.Data, nil
		}
	} else {
		var configMap *corev1.ConfigMap
		configMap, err = sources.ConfigMap(r.name)
		if err == nil {
			data = map[string][]byte{}
			if withBinary {
				maps.Copy(data, configMap.BinaryData)
			}
			for key, text := range configMap.Data {
				data[key] = []byte(text)
			}
		}
	}
	if apierrors.IsNotFound(err) && ptr.Deref(r.optional, false) {
		return nil, nil
	}
	return data, err
}

// missingKey returns the error for a key that the object lacks, or nil if the reference is optional.
func (r reference) missingKey(key string, pod *corev1.Pod) error {
	if ptr.Deref(r.optional, false) {
		return nil
	}
	return fmt.Errorf("couldn't find key %s in %s %s/%s", key,
		map[bool]string{false: "ConfigMap", true: "Secret"}[r.secret], pod.Namespace, r.name)
}
