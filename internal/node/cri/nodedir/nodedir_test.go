package nodedir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChildNeverLeavesItsFolder(t *testing.T) {
	for _, name := range []string{"plain", "", ".", "..", "../x", "a/b", "/", "/etc"} {
		if got := Child("/node/pods", name); filepath.Dir(got) != "/node/pods" {
			t.Errorf("%q gives %s", name, got)
		}
	}
}

func TestWhichFoldersOpen(t *testing.T) {
	for content, want := range map[[2]string]string{
		{
			"node.json",
			`{"format":1,"runtimeEndpoint":"unix:///run/containerd/containerd.sock",` +
				`"cgroupParent":"/setpoint","cniConfDir":"/etc/cni/net.d"}`,
		}: "/etc/cni/net.d",
		{
			"node.json", `{"format":2,"cniConfDir":"/cni","cluster":{"authorities":["sha256:00"],"service":"a","node":"b"}}`,
		}: "/cni",
		{"node.json", `{"format":3}`}: "use a newer one",
		{"node.json", `{"form`}:       "cannot read",
		{"pods", "somebody's"}:        "files that are not a node's",
	} {
		folder := t.TempDir()
		if err := os.WriteFile(filepath.Join(folder, content[0]), []byte(content[1]), 0o600); err != nil {
			t.Fatal(err)
		}
		dir, err := Open(folder)
		if err == nil {
			err = dir.Close()
			if dir.Record.CNIConfDir == want && err == nil {
				continue
			}
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
