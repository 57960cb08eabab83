package serverflags

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	auditinstall "k8s.io/apiserver/pkg/apis/audit/install"

	"github.com/setpoint/setpoint/internal/apiserver/admission"
)

// readText returns a file in UTF-8, without a byte order mark.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return text, err
}

// readConfig is decodeConfig for a file.
func readConfig[T runtime.Object](path string) (config T, err error) {
	text, err := readText(path)
	if err != nil {
		return config, err
	}
	return decodeConfig[T](text)
}

// decodeConfig reads any version of a kind of apiserver.config.k8s.io or audit.k8s.io, and refuses unknown fields.
func decodeConfig[T runtime.Object](text []byte) (config T, err error) {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	auditinstall.Install(scheme)
	decoded, kind, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(text, nil, nil)
	if runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) { // These errors quote the whole file, with its keys.
		return config, errors.New("the file must have both apiVersion and kind")
	} else if err != nil {
		return config, err
	}
	config, ok := decoded.(T)
	if !ok {
		return config, fmt.Errorf("the file has the wrong kind, %s", kind.Kind)
	}
	return config, nil
}

// readAdmissionConfig does not use the library's reader, which ends the process if a plugin's file is missing.
func readAdmissionConfig(path string) (settings admission.Settings, err error) {
	if path == "" {
		return settings, nil
	}
	config, err := readConfig[*apiserverapi.AdmissionConfiguration](path)
	if err != nil {
		return settings, err
	}
	configured := map[string]bool{}
	for _, plugin := range config.Plugins {
		if configured[plugin.Name] {
			return settings, fmt.Errorf("the plugin %q is configured twice", plugin.Name)
		}
		configured[plugin.Name] = true
		text, err := pluginConfig(plugin, filepath.Dir(path))
		if err == nil && text != nil {
			err = settings.Configure(plugin.Name, text)
		}
		if err != nil {
			return settings, fmt.Errorf("the plugin %q: %w", plugin.Name, err)
		}
	}
	return settings, nil
}

func pluginConfig(plugin apiserverapi.AdmissionPluginConfiguration, folder string) ([]byte, error) {
	switch {
	case plugin.Configuration != nil:
		return plugin.Configuration.Raw, nil
	case plugin.Path == "":
		return nil, nil
	case filepath.IsAbs(plugin.Path):
		return readText(plugin.Path)
	}
	return readText(filepath.Join(folder, plugin.Path))
}
