package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// BeginStart refuses a folder that has lost its data file, or never got it from a restore. In a folder without a
// cluster it notes that one is being made, so that a start that is killed half-way can be told from such a loss.
func (d *Dir) BeginStart() (isNew bool, err error) {
	if d.Has(Store) {
		return false, nil
	}
	if d.Has(Restoring) {
		return false, fmt.Errorf("a restore into %s did not finish: run 'setpoint restore' again", d.path)
	}
	if left := slices.IndexFunc(clusterFiles, d.Has); left >= 0 && !d.Has(creating) {
		return false, fmt.Errorf("the data file %s is missing, and %s shows that there was a cluster: put the file back, "+
			"restore a backup, or remove the folder to start an empty cluster", d.Path(Store), clusterFiles[left])
	}
	return true, d.begin(creating)
}

// BeginRestore writes the keys of a backup, by file name. The folder must hold nothing of another cluster, and nothing
// of this one that the backup might lack. No cluster starts in it until the caller has renamed Restoring to Store.
func (d *Dir) BeginRestore(keys map[string][]byte) error {
	unfinished := d.Has(Restoring) || d.Has(creating)
	occupied := slices.ContainsFunc([]File{Store, journalA, journalB}, d.Has)
	for name, text := range keys {
		stored, _ := os.ReadFile(d.Path(File(name)))
		occupied = occupied || !unfinished && d.Has(File(name)) && !bytes.Equal(stored, text)
	}
	if occupied {
		return fmt.Errorf("%s holds a cluster already: restore into a new folder, or move that one away", d.path)
	}
	if err := d.begin(Restoring); err != nil {
		return err
	}
	for name, text := range keys {
		if err := d.Write(File(name), text); err != nil {
			return err
		}
	}
	if d.Has(creating) { // a first start was killed, and its nodes are not this cluster's
		return errors.Join(d.Remove(settingsFile), d.Remove(Flags), d.Remove(creating))
	}
	return nil
}

func (d *Dir) begin(draft File) error {
	err := os.WriteFile(d.Path(draft), nil, 0o600)
	if err == nil {
		err = atomicfile.SyncFolder(d.path)
	}
	if err != nil {
		return fmt.Errorf("cannot write in the data folder: %w", err)
	}
	return nil
}
