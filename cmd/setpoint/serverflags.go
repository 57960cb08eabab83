package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// restoreServerFlags sets the API server's flags that the data folder remembers, so that a restart drops no security
// setting. It says which, since nobody has typed them.
func (f *upFlags) restoreServerFlags(notes io.Writer) error {
	if f.inMemory || len(f.etcd.Servers) > 0 || !datadir.Exists(datadir.Flags.In(f.dataDir)) {
		return nil
	}
	saved, err := datadir.ReadFlags(f.dataDir)
	if err != nil {
		return err
	}
	restored, err := f.server.Restore(saved)
	if len(restored) > 0 {
		_, _ = fmt.Fprintln(notes, "The data folder remembers", strings.Join(restored, " "))
	}
	return err
}
