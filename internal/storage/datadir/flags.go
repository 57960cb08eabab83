package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Flags has the API server's flags that the next start keeps. It has the form of settingsFile, and exists only
// while there are any.
const Flags File = "flags"

// ReadFlags returns flags as in "--audit-log-path=/var/log/audit".
func ReadFlags(folder string) (flags []string, err error) {
	path := Flags.In(folder)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	line, _, _ := bytes.Cut(text, []byte("\n"))
	if !bytes.Equal(text, withChecksum(line)) || json.Unmarshal(line, &flags) != nil {
		return nil, fmt.Errorf("the file %s is damaged: remove it, and give the flags for authentication, admission, "+
			"auditing and encryption again", path)
	}
	return flags, nil
}

// WriteFlags writes only if they have changed.
func (d *Dir) WriteFlags(flags []string) error {
	if len(flags) == 0 {
		return d.Remove(Flags)
	}
	line, err := json.Marshal(flags)
	if err != nil {
		return err
	}
	if stored, _ := os.ReadFile(d.Path(Flags)); bytes.Equal(stored, withChecksum(line)) {
		return nil
	}
	return d.Write(Flags, withChecksum(line))
}
