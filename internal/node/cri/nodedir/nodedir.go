// Package nodedir decides where a node agent keeps its files, and whether a folder is an agent's to use or to empty.
package nodedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// Default is the folder unless another is named.
const Default = "/var/lib/setpoint/node"

const (
	recordFile = "node.json"
	lockFile   = "lock"
	// format is that of the record, the layout, and the labels and annotations in the runtime. Format 1 is format 2
	// with no record of the cluster or of private images.
	format, oldestFormat = 2, 1
)

// A Record tells where the agent has made things outside its folder, so that a reset needs no flags.
type Record struct {
	Format int `json:"format"`
	// Claims is the random name of that folder. It lasts as long as what is in there.
	Claims          string `json:"claims,omitempty"`
	Node            string `json:"node,omitempty"`
	RuntimeEndpoint string `json:"runtimeEndpoint,omitempty"`
	CgroupParent    string `json:"cgroupParent,omitempty"`
	CNIConfDir      string `json:"cniConfDir,omitempty"`
	// Cluster is nil until the node has registered.
	Cluster *Cluster `json:"cluster,omitempty"`
}

// A Cluster is what a node knows its own by.
type Cluster struct {
	// Authorities are the fingerprints of its certificate authorities.
	Authorities []string `json:"authorities"`
	// Service is the UID of default/kubernetes, and Node that of the node's object.
	Service types.UID `json:"service,omitempty"`
	Node    types.UID `json:"node,omitempty"`
}

// A Dir is a folder that this process has locked.
type Dir struct {
	// Path has no symbolic links, as the kernel names mounts.
	Path   string
	Record Record
	lock   *flock.Flock
}

// Exists reports whether an agent has used the folder.
func Exists(path string) bool {
	_, err := os.Stat(filepath.Join(path, recordFile))
	return err == nil
}

// Open creates the folder if need be. It refuses one with other files, since the agent deletes what it does not know.
func Open(path string) (_ *Dir, err error) {
	d := &Dir{Record: Record{Format: format}}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the node's folder: %w", err)
	}
	if path, err = filepath.Abs(path); err == nil {
		d.Path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	if err := d.readRecord(); err != nil {
		return nil, err
	}
	d.lock = flock.New(d.file(lockFile))
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("a node agent is running on the folder %s: stop it first", d.Path)
	}
	return d, nil
}

func (d *Dir) readRecord() error {
	text, err := os.ReadFile(d.file(recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		entries, err := os.ReadDir(d.Path)
		if slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
			return !slices.Contains([]string{lockFile, atomicfile.Draft(recordFile), "lost+found"}, e.Name())
		}) {
			return fmt.Errorf("the folder %s has files that are not a node's: name an empty one with --node-dir", d.Path)
		}
		return err
	}
	if err == nil {
		err = json.Unmarshal(text, &d.Record)
	}
	switch {
	case err != nil:
		return fmt.Errorf("cannot read %s: %w", d.file(recordFile), err)
	case d.Record.Format < oldestFormat || d.Record.Format > format:
		return fmt.Errorf("the folder %s has format %d, and this version of Setpoint knows format %d: use a newer one", d.Path, d.Record.Format, format)
	}
	return nil
}

// Save writes the record.
func (d *Dir) Save() error {
	text, err := json.Marshal(d.Record)
	if err != nil {
		return err
	}
	return atomicfile.Write(d.file(recordFile), append(text, '\n'))
}

// SaveCluster writes the record with the cluster, unless it has that already.
func (d *Dir) SaveCluster(cluster *Cluster) error {
	old := d.Record
	if reflect.DeepEqual(old.Cluster, cluster) {
		return nil
	}
	d.Record.Format, d.Record.Cluster = format, cluster
	err := d.Save()
	if err != nil {
		d.Record.Format, d.Record.Cluster = old.Format, old.Cluster
	}
	return err
}

// Close unlocks the folder.
func (d *Dir) Close() error { return d.lock.Unlock() }

// Abandon removes the record, and the folder if nothing else is left in it. It reports whether nothing was.
func (d *Dir) Abandon() (removed bool) {
	entries, err := os.ReadDir(d.Path)
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != recordFile && e.Name() != lockFile }) {
		return false
	}
	return errors.Join(os.RemoveAll(d.file(recordFile)), os.Remove(d.file(lockFile)), os.Remove(d.Path)) == nil
}

func (d *Dir) file(name string) string { return filepath.Join(d.Path, name) }

// Credential is the file with the node's certificate and key.
func (d *Dir) Credential() string { return d.file("node.pem") }

// PrivateImages is the file that says which images were pulled with a Secret.
func (d *Dir) PrivateImages() string { return d.file("images.json") }

// Addresses is where the default network notes which it has given out.
func (d *Dir) Addresses() string { return d.file("addresses") }

// Claims holds a folder for each volume of the local provisioner.
func (d *Dir) Claims() string { return d.file("claims") }

// Seccomp holds the administrator's profiles.
func (d *Dir) Seccomp() string { return d.file("seccomp") }

// Pods holds a folder for each Pod.
func (d *Dir) Pods() string { return d.file("pods") }

// PodUIDs returns those of the Pods that have a folder.
func (d *Dir) PodUIDs() (uids []types.UID) {
	folders, _ := os.ReadDir(d.Pods()) // there is none before the first Pod
	for _, folder := range folders {
		uids = append(uids, types.UID(folder.Name()))
	}
	return uids
}

// Child returns a path directly in a folder. A name from the API cannot lead elsewhere, whatever the server has let through.
func Child(folder, name string) string {
	if name != filepath.Base(name) || !filepath.IsLocal(name) || name == "." {
		name = fmt.Sprintf("%%%x", name)
	}
	return filepath.Join(folder, name)
}

// A Pod is the folder of one.
type Pod string

// Pod returns it by the UID.
func (d *Dir) Pod(uid types.UID) Pod { return Pod(Child(d.Pods(), string(uid))) }

// Volumes holds those that the node makes or fills.
func (p Pod) Volumes() string { return filepath.Join(string(p), "volumes") }

// SubPaths holds the mounts of parts of volumes.
func (p Pod) SubPaths() string { return filepath.Join(string(p), "subpaths") }

// Hosts is the Pod's /etc/hosts.
func (p Pod) Hosts() string { return filepath.Join(string(p), "hosts") }

// Logs holds a folder for each container.
func (p Pod) Logs() string { return filepath.Join(string(p), "logs") }

// Log is the file that one run of a container writes to.
func (p Pod) Log(container string, attempt int32) string { return p.ofRun(container, attempt) + ".log" }

// Message is the file in which that run can say why it ended.
func (p Pod) Message(container string, attempt int32) string {
	return p.ofRun(container, attempt) + ".message"
}

func (p Pod) ofRun(container string, attempt int32) string {
	return filepath.Join(Child(p.Logs(), container), strconv.Itoa(int(attempt)))
}
