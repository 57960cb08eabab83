//go:build linux

// Package machinetest makes machines for tests and benchmarks out of Linux namespaces. Each has a network, processes,
// mounts and a containerd of its own, and nothing that it sends leaves the namespaces. It needs root, containerd, runc,
// the CNI plugins in /usr/lib/cni, nft, ip and a static busybox.
package machinetest

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

//go:embed boot.sh
var bootScript string

// A Machine lasts until Close, or until the process that made it ends.
type Machine struct {
	Name, IP string
	// Dir is a folder that has the same path inside and outside. Cgroup is the parent of all the machine's containers.
	Dir, Cgroup string
	// Env is the environment of its commands.
	Env []string

	init      *exec.Cmd
	initStdin io.Closer
	registry  io.Closer
	// mirrorRequests counts the requests to the mirror of MirroredImage, and mirrorLogins those that had credentials.
	mirrorRequests, mirrorLogins atomic.Int32
}

// New starts a machine, with the given folders first in its PATH. Its containerd listens at the usual socket.
func New(name, ip string, programs ...string) (_ *Machine, err error) {
	m := &Machine{Name: name, IP: ip}
	if m.Dir, err = os.MkdirTemp("", "setpoint-machine-"); err != nil {
		return nil, err
	}
	m.Cgroup = "/" + filepath.Base(m.Dir)
	m.Env = []string{"HOME=" + m.Dir, "PATH=" + strings.Join(append(programs, "/usr/sbin:/usr/bin:/sbin:/bin"), ":")}
	if err := m.boot(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Machine) boot() (err error) {
	m.init = exec.Command("bash", "-c", bootScript, "boot", m.Name, m.IP, m.Cgroup)
	m.init.Dir, m.init.Env, m.init.Stderr = m.Dir, m.Env, os.Stderr
	m.init.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
	}
	m.initStdin, _ = m.init.StdinPipe() // they fail only after Start
	console, _ := m.init.StdoutPipe()
	if err := m.init.Start(); err != nil {
		return fmt.Errorf("cannot make namespaces, which needs root: %w", err)
	}
	if _, err := bufio.NewReader(console).ReadString('\n'); err != nil {
		log, _ := os.ReadFile(filepath.Join(m.Dir, "containerd.log"))
		return fmt.Errorf("the machine %s did not start: %w\n%s", m.Name, err, log)
	}
	m.registry, err = m.serveImages()
	return err
}

// Args returns the command line that runs a program on the machine, as a child of nsenter.
func (m *Machine) Args(args ...string) []string {
	return append([]string{
		"nsenter", "--target", strconv.Itoa(m.init.Process.Pid), "--net", "--mount", "--pid", "--uts", "--ipc", "--wd", "--",
	}, args...)
}

// Command returns a program that is to run on the machine.
func (m *Machine) Command(args ...string) *exec.Cmd {
	args = m.Args(args...)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = m.Env
	return cmd
}

// Shell runs a script and returns all that it prints.
func (m *Machine) Shell(script string, args ...string) (string, error) {
	args = append([]string{"bash", "-c", "set -euo pipefail\n" + script, "script"}, args...)
	output, err := m.Command(args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%q on %s: %w\n%s", script, m.Name, err, output)
	}
	return strings.TrimSpace(string(output)), err
}

// ProgramOf returns the PID, as seen from outside the machine, of the program that a Command has started.
func ProgramOf(cmd *exec.Cmd) (int, error) {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(children)))
}

// Plug connects another machine to this one's bridge with a veth pair. The other machine's end is eth0.
func (m *Machine) Plug(other *Machine) error {
	veth := exec.Command("ip", "link", "add", "to-"+other.Name, "netns", strconv.Itoa(m.init.Process.Pid), "type", "veth",
		"peer", "name", "eth0", "netns", strconv.Itoa(other.init.Process.Pid))
	if output, err := veth.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	_, here := m.Shell(`ip link set "$1" master lan up`, "to-"+other.Name)
	_, there := other.Shell(`ip link set eth0 master lan up`)
	return errors.Join(here, there)
}

// inNetwork calls open in the machine's network namespace.
func inNetwork[T any](m *Machine, open func() (T, error)) (socket T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		var namespace *os.File
		if namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/net", m.init.Process.Pid)); err != nil {
			return
		}
		defer namespace.Close()
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}

// Dial connects from the machine. It takes only IP addresses, because a name would be resolved on another thread,
// outside the namespace.
func (m *Machine) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if host, _, err := net.SplitHostPort(address); err != nil || net.ParseIP(host) == nil {
		return nil, fmt.Errorf("%q is not an address and a port", address)
	}
	return inNetwork(m, func() (net.Conn, error) { return (&net.Dialer{}).DialContext(ctx, network, address) })
}

// ListenUDP opens a port on the machine's address.
func (m *Machine) ListenUDP() (*net.UDPConn, error) {
	return inNetwork(m, func() (*net.UDPConn, error) { return net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(m.IP)}) })
}

// Close ends all that runs on the machine, and removes its files and cgroups.
func (m *Machine) Close() (err error) {
	if m.registry != nil {
		err = m.registry.Close()
	}
	if m.init.Process != nil {
		_ = m.initStdin.Close()
		_ = m.init.Wait() // the kernel kills the rest of the PID namespace with it
	}
	roots, _ := filepath.Glob("/sys/fs/cgroup/*" + m.Cgroup)
	for _, root := range append(roots, "/sys/fs/cgroup"+m.Cgroup) {
		var groups []string
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return nil
		})
		for _, group := range slices.Backward(groups) {
			_ = os.Remove(group) // some hierarchies have two names
		}
	}
	return errors.Join(err, os.RemoveAll(m.Dir))
}
