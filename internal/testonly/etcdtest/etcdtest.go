//go:build unix

// Package etcdtest runs real etcd members on loopback for a test.
package etcdtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// Variable names the etcd program. Without it, tests that need one are skipped.
const Variable = "SETPOINT_TEST_ETCD"

const timeout = time.Minute

// A Cluster is a running etcd cluster. It requires a client certificate, which Config names.
type Cluster struct {
	etcd.Config
	Members []*Member

	t      *testing.T
	folder string
	peers  []string // as --initial-cluster lists them
}

// A Member is one etcd process.
type Member struct {
	t      *testing.T
	args   []string
	status string // the URL of its metrics
	log    string
	cmd    *exec.Cmd
}

// Start returns once the members have a leader. Each is given the flags.
func Start(t *testing.T, members int, flags ...string) *Cluster {
	t.Helper()
	if os.Getenv(Variable) == "" {
		t.Skip("$" + Variable + " names no etcd program")
	}
	folder := t.TempDir()
	c := &Cluster{Config: writeCredentials(t, folder), t: t, folder: folder}
	addresses := freeAddresses(t, 3*members)
	for i := range members {
		c.peers = append(c.peers, fmt.Sprintf("%d=http://%s", i, addresses[3*i]))
	}
	for three := range slices.Chunk(addresses, 3) {
		c.startMember(three, flags...)
	}
	c.Leader()
	return c
}

// startMember starts a member with three addresses: for peers, for clients and for metrics.
func (c *Cluster) startMember(addresses []string, flags ...string) {
	name := fmt.Sprint(len(c.Members))
	peer, client, status := "http://"+addresses[0], "https://"+addresses[1], "http://"+addresses[2]
	m := &Member{t: c.t, status: status, log: filepath.Join(c.folder, name+".log"), args: append([]string{
		os.Getenv(Variable), "--name", name, "--data-dir", filepath.Join(c.folder, name),
		"--initial-cluster", strings.Join(c.peers, ","), "--initial-cluster-token", c.folder,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		"--listen-client-urls", client, "--advertise-client-urls", client, "--listen-metrics-urls", status,
		"--client-cert-auth", "--trusted-ca-file", c.CAFile,
		"--cert-file", filepath.Join(c.folder, "server.crt"), "--key-file", filepath.Join(c.folder, "server.key"),
	}, flags...)}
	c.Servers, c.Members = append(c.Servers, client), append(c.Members, m)
	m.Start()
	c.t.Cleanup(m.Kill)
}

// Admin returns etcd's own client for the first member, whose keys have no prefix.
func (c *Cluster) Admin() *clientv3.Client { return c.admin(c.Servers[0]) }

func (c *Cluster) admin(server string) *clientv3.Client {
	settings, err := transport.TLSInfo{TrustedCAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile}.ClientConfig()
	must(c.t, err)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{server}, TLS: settings, Logger: zap.NewNop()})
	must(c.t, err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// AddLearner adds a member that does not vote, and returns once it answers.
func (c *Cluster) AddLearner() {
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	defer cancel()
	addresses := freeAddresses(c.t, 3)
	_, err := c.Admin().MemberAddAsLearner(ctx, []string{"http://" + addresses[0]})
	must(c.t, err)
	c.peers = append(c.peers, fmt.Sprintf("%d=http://%s", len(c.Members), addresses[0]))
	c.startMember(addresses, "--initial-cluster-state", "existing")
	_, err = c.admin(c.Servers[len(c.Servers)-1]).Get(ctx, "any", clientv3.WithSerializable())
	must(c.t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeCredentials(t *testing.T, folder string) etcd.Config {
	text, err := pki.NewAuthority()
	must(t, err)
	authority, err := pki.LoadAuthority(text)
	must(t, err)
	server, err := authority.Server("127.0.0.1")
	must(t, err)
	client, err := authority.Client("setpoint")
	must(t, err)
	write := func(name string, content []byte) string {
		must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		return filepath.Join(folder, name)
	}
	write("server.crt", server.Certificate)
	write("server.key", server.Key)
	return etcd.Config{
		CAFile:   write("ca.crt", authority.CertificatePEM()),
		CertFile: write("client.crt", client.Certificate),
		KeyFile:  write("client.key", client.Key),
	}
}

func freeAddresses(t *testing.T, count int) (addresses []string) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close() // only at the end, so that they differ
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// Flags returns the flags with which setpoint uses this cluster.
func (c *Cluster) Flags() []string {
	return []string{
		"--etcd-servers", strings.Join(c.Servers, ","), "--etcd-cafile", c.CAFile, "--etcd-certfile", c.CertFile,
		"--etcd-keyfile", c.KeyFile,
	}
}

// Leader waits until there is a leader, and returns it.
func (c *Cluster) Leader() *Member {
	client := http.Client{Timeout: time.Second}
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); <-time.After(20 * time.Millisecond) {
		for _, m := range c.Members {
			response, err := client.Get(m.status + "/metrics")
			if err != nil {
				continue
			}
			metrics, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if strings.Contains(string(metrics), "\netcd_server_is_leader 1") {
				return m
			}
		}
	}
	log, _ := os.ReadFile(c.Members[0].log)
	c.Members[0].t.Fatalf("etcd has no leader:\n%s", log)
	return nil
}

// Start starts a member that was killed, on its data.
func (m *Member) Start() {
	log, err := os.OpenFile(m.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(m.t, err)
	defer log.Close()
	m.cmd = exec.Command(m.args[0], m.args[1:]...)
	m.cmd.Env, m.cmd.Stderr = []string{}, log // etcd takes any variable that begins with ETCD_ for a flag
	must(m.t, m.cmd.Start())
}

// Kill sends SIGKILL, and returns once the process is gone.
func (m *Member) Kill() {
	_ = m.cmd.Process.Kill() // it may be dead already
	_ = m.cmd.Wait()
}

// Wipe starts the member again, without its data.
func (m *Member) Wipe() {
	m.Kill()
	must(m.t, os.RemoveAll(m.args[slices.Index(m.args, "--data-dir")+1]))
	m.Start()
}

// Freeze stops the process, whose connections stay open, until thaw is called.
func (m *Member) Freeze() (thaw func()) {
	must(m.t, m.cmd.Process.Signal(syscall.SIGSTOP))
	return func() { must(m.t, m.cmd.Process.Signal(syscall.SIGCONT)) }
}
