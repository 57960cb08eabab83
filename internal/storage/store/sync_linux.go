package store

import (
	"os"
	"syscall"
)

// syncData leaves out the time of the change, which would take a second write to the disk.
func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }
