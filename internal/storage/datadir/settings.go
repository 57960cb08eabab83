package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
)

// Settings are the options of a folder's last start that the next start keeps, unless it is given others.
type Settings struct {
	// SimulatedNodes is the number of simulated nodes.
	SimulatedNodes int `json:"simulatedNodes"`
	// BesideRealNodes says that they were asked for in a cluster with real nodes.
	BesideRealNodes bool `json:"besideRealNodes,omitempty"`
	// NodeFlags are the flags that made the machine a real node, as in "--runtime=cri".
	NodeFlags []string `json:"nodeFlags,omitempty"`
}

// withChecksum adds the second of the file's two lines.
func withChecksum(line []byte) []byte {
	return fmt.Appendf(nil, "%s\n%08x\n", line, crc32.ChecksumIEEE(line))
}

// ReadSettings returns nil for a folder that has none.
func ReadSettings(folder string) (*Settings, error) {
	path := settingsFile.In(folder)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	line, _, _ := bytes.Cut(text, []byte("\n"))
	settings := &Settings{}
	if !bytes.Equal(text, withChecksum(line)) || json.Unmarshal(line, settings) != nil {
		return nil, fmt.Errorf("the file %s is damaged: remove it, and give --runtime and --nodes again", path)
	}
	return settings, nil
}

// WriteSettings writes only if they have changed.
func (d *Dir) WriteSettings(settings Settings) error {
	line, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	if stored, _ := os.ReadFile(d.Path(settingsFile)); bytes.Equal(stored, withChecksum(line)) {
		return nil
	}
	return d.Write(settingsFile, withChecksum(line))
}
