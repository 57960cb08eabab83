package network

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAConfigurationThatTheRuntimePrefersTakesOver(t *testing.T) {
	for names, want := range map[string]string{
		"":                        "",
		"nerdctl-bridge.conflist": "",
		"10-flannel.conflist nerdctl-bridge.conflist":                "10-flannel.conflist",
		"100-crio-bridge.conf 87-podman.conflist":                    "100-crio-bridge.conf",
		"00-multus.json 05-cilium.conflist":                          "00-multus.json",
		"10-crio-bridge.conflist.disabled 20-folder.conf/ 99-z.conf": "",
	} {
		folder := t.TempDir()
		for name := range strings.FieldsSeq(names + " " + configName) {
			create := func(path string) error { return os.WriteFile(path, nil, 0o600) }
			if strings.HasSuffix(name, "/") {
				create = func(path string) error { return os.Mkdir(path, 0o700) }
			}
			if err := create(filepath.Join(folder, name)); err != nil {
				t.Fatal(err)
			}
		}
		if got := strings.TrimPrefix(ThirdPartyConfig(folder), folder+string(filepath.Separator)); got != want {
			t.Errorf("%s: got %q, want %q", names, got, want)
		}
	}
}
