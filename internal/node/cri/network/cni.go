package network

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// configName sorts after the numbered files that CNIs install, and a runtime uses the first: such a CNI takes over.
const configName = "99-setpoint.conflist"

// Plugins are those that the default configuration needs.
var Plugins = []string{"ptp", "host-local", "loopback"}

// ForeignConfig returns the path of the CNI configuration that the runtime uses in place of the agent's, or "".
// One that sorts later, such as nerdctl's, is never used for Pods.
func ForeignConfig(confDir string) string {
	entries, _ := os.ReadDir(confDir) // without the folder there is none
	for _, entry := range entries {
		if entry.Name() < configName && !entry.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			return filepath.Join(confDir, entry.Name())
		}
	}
	return ""
}

// defaultConfig gives each Pod a link of its own to the node. With no bridge, all its packets are routed and so meet
// the rules, whichever kernel modules are loaded.
const defaultConfig = `{
  "cniVersion": "0.4.0",
  "name": "setpoint",
  "plugins": [{
    "type": "ptp",
    "mtu": %d,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": "%s"}]], "routes": [{"dst": "0.0.0.0/0"}], "dataDir": %s}
  }]
}
`

func writeConfig(confDir string, pods netip.Prefix, mtu int, addressesDir string) error {
	quoted, err := json.Marshal(addressesDir)
	path, config := filepath.Join(confDir, configName), fmt.Appendf(nil, defaultConfig, mtu, pods, quoted)
	if old, _ := os.ReadFile(path); err != nil || bytes.Equal(old, config) {
		return err
	}
	return errors.Join(os.MkdirAll(confDir, 0o755), atomicfile.Write(path, config))
}

func removeConfig(confDir string) error {
	if err := os.Remove(filepath.Join(confDir, configName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
