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

// configName sorts after the numbered files that CNI providers install. A runtime uses the first file, so such a
// provider takes over.
const configName = "99-setpoint.conflist"

// Plugins are the CNI plugins that the default configuration needs.
var Plugins = []string{"ptp", "host-local", "loopback"}

// ThirdPartyConfig returns the path of the CNI configuration that the runtime uses in place of the agent's, or "". A
// file that sorts later, such as nerdctl's, is never used for Pods.
func ThirdPartyConfig(confDir string) string {
	entries, _ := os.ReadDir(confDir) // without the folder there is none
	for _, entry := range entries {
		if entry.Name() < configName && !entry.IsDir() &&
			slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			return filepath.Join(confDir, entry.Name())
		}
	}
	return ""
}

// defaultConfig gives each Pod its own veth pair to the node. Without a bridge, all its packets are routed and so pass
// the nftables rules, whether or not br_netfilter is loaded.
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
