package envtest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/setpoint/setpoint/internal/api/features"
)

// versionFile lies beside the programs, and says which version of Kubernetes they are. Envtest gives them no other
// hint.
const versionFile = "kubernetes-version"

// writeVersion is atomic, since other processes may be installing the same folder, or starting from it.
func writeVersion(folder, version string) error {
	partial, err := os.CreateTemp(folder, ".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = partial.WriteString(version + "\n")
	if err := errors.Join(err, partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), filepath.Join(folder, versionFile))
}

// installedVersion returns the version of the folder that this program is in.
func installedVersion() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(filepath.Dir(program), versionFile))
	if errors.Is(err, fs.ErrNotExist) {
		return features.Newest, nil
	}
	return strings.TrimSpace(string(text)), err
}
