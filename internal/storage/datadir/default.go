package datadir

import (
	"os"
	"path/filepath"
	"runtime"
)

// Default returns the folder of the user's local cluster, or "" if the user has no home.
func Default() string {
	state, err := stateFolder()
	if err != nil {
		return ""
	}
	return filepath.Join(state, "setpoint")
}

func stateFolder() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) { // XDG has relative paths ignored
		return state, nil
	}
	switch runtime.GOOS {
	case "darwin":
		return os.UserConfigDir() // ~/Library/Application Support
	case "windows":
		return os.UserCacheDir() // %LocalAppData%, which does not roam
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}
