// Package nodedir defines the layout of the node agent's folder, and locks it. It refuses a folder that is not an
// agent's.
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
	// format is the version of the record, of the layout, and of the labels and annotations in the runtime. Format 1
	// differs from format 2 only in that it records neither the cluster nor the private images.
	format, oldestFormat = 2, 1
)

// A Record is the content of node.json. It says where the agent has created things outside its folder, so that a reset
// needs no flags.
type Record struct {
	Format int `json:"format"`
	// Claims is a random ID of the claims folder, which changes when a reset deletes that. A PersistentVolume carries
	// it, so that the loss of its data is noticed.
	Claims          string `json:"claims,omitempty"`
	Node            string `json:"node,omitempty"`
	RuntimeEndpoint string `json:"runtimeEndpoint,omitempty"`
	CgroupParent    string `json:"cgroupParent,omitempty"`
	CNIConfDir      string `json:"cniConfDir,omitempty"`
	// Cluster is nil until the node has registered.
	Cluster *Cluster `json:"cluster,omitempty"`
}

// A Cluster holds the facts by which a node recognises its cluster.
type Cluster struct {
	// Authorities are the fingerprints of its certificate authorities.
	Authorities []string `json:"authorities"`
	// Service is the UID of the Service default/kubernetes, and Node is that of the Node.
	Service types.UID `json:"service,omitempty"`
	Node    types.UID `json:"node,omitempty"`
}

// A Dir is a folder that this process has locked.
type Dir struct {
	// Path is absolute and has no symbolic links, so that it matches the kernel's list of mounts.
	Path   string
	Record Record
	lock   *flock.Flock
}

// Exists reports whether an agent has used the folder.
func Exists(path string) bool {
	_, err := os.Stat(filepath.Join(path, recordFile))
	return err == nil
}

// Open creates the folder if need be, and locks it. It refuses a folder with other files, because the agent deletes
// what it does not know.
func Open(path string) (_ *Dir, err error) {
	d := &Dir{Record: Record{Format: format}}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the node's folder: %w", err)
	}
	path, err = filepath.Abs(path)
	if err == nil {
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
			return !slices.Contains([]string{lockFile, atomicfile.TempPath(recordFile), "lost+found"}, e.Name())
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
		return fmt.Errorf("the folder %s has format %d, and this version of Setpoint knows format %d: use a newer one",
			d.Path, d.Record.Format, format)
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

// SaveCluster stores the cluster in the record, and writes that if it has changed.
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

// RemoveIfEmpty removes the folder if it holds nothing but the record and the lock, and reports whether it did.
func (d *Dir) RemoveIfEmpty() (removed bool) {
	entries, err := os.ReadDir(d.Path)
	if err != nil ||
		slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != recordFile && e.Name() != lockFile }) {
		return false
	}
	return errors.Join(os.RemoveAll(d.file(recordFile)), os.Remove(d.file(lockFile)), os.Remove(d.Path)) == nil
}

func (d *Dir) file(name string) string { return filepath.Join(d.Path, name) }

// Credential is the file with the node's certificate and key.
func (d *Dir) Credential() string { return d.file("node.pem") }

// PrivateImages is the file that says which images were pulled with a Secret.
func (d *Dir) PrivateImages() string { return d.file("images.json") }

// Addresses is where the host-local CNI plugin records the Pod IPs in use.
func (d *Dir) Addresses() string { return d.file("addresses") }

// Claims holds a folder for each volume of the local provisioner.
func (d *Dir) Claims() string { return d.file("claims") }

// Seccomp holds the seccomp profiles of type Localhost.
func (d *Dir) Seccomp() string { return d.file("seccomp") }

// Pods holds a folder for each Pod.
func (d *Dir) Pods() string { return d.file("pods") }

// PodUIDs returns the UIDs of the Pods that have a folder.
func (d *Dir) PodUIDs() (uids []types.UID) {
	folders, _ := os.ReadDir(d.Pods()) // there is none before the first Pod
	for _, folder := range folders {
		uids = append(uids, types.UID(folder.Name()))
	}
	return uids
}

// Child returns the path of a direct child of a folder. It escapes a name that would lead elsewhere, so that the node
// does not depend on the API server's validation.
func Child(folder, name string) string {
	if name != filepath.Base(name) || !filepath.IsLocal(name) || name == "." {
		name = fmt.Sprintf("%%%x", name)
	}
	return filepath.Join(folder, name)
}

// A Pod is the path of one Pod's folder.
type Pod string

// Pod returns the folder of the Pod with the UID.
func (d *Dir) Pod(uid types.UID) Pod { return Pod(Child(d.Pods(), string(uid))) }

// Volumes holds the Pod's emptyDir and projected volumes.
func (p Pod) Volumes() string { return filepath.Join(string(p), "volumes") }

// SubPaths holds the bind mounts for subPaths.
func (p Pod) SubPaths() string { return filepath.Join(string(p), "subpaths") }

// Hosts is the Pod's /etc/hosts.
func (p Pod) Hosts() string { return filepath.Join(string(p), "hosts") }

// Logs holds a folder for each container.
func (p Pod) Logs() string { return filepath.Join(string(p), "logs") }

// Log is the log file of one instance of a container.
func (p Pod) Log(container string, attempt int32) string {
	return p.instancePath(container, attempt) + ".log"
}

// Message is the termination message file of one instance of a container.
func (p Pod) Message(container string, attempt int32) string {
	return p.instancePath(container, attempt) + ".message"
}

func (p Pod) instancePath(container string, attempt int32) string {
	return filepath.Join(Child(p.Logs(), container), strconv.Itoa(int(attempt)))
}
