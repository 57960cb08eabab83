//go:build unix

package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T, config etcd.Config) *etcd.Client {
	client := must(etcd.New(config, slog.New(slog.DiscardHandler)))
	t.Cleanup(client.Close)
	return client
}

func put(ctx context.Context, client *etcd.Client, key string, ttl time.Duration) error {
	_, _, err := client.Commit(ctx, etcd.Txn{Puts: []etcd.Put{{Key: key, TTL: ttl}}})
	return err
}

// A scriptedMember gives the answers that a real one cannot be made to give on demand.
type scriptedMember struct {
	pb.UnimplementedKVServer
	firstTxn error
	txns     atomic.Int64
	onRange  func(*pb.RangeRequest) (*pb.RangeResponse, error)
}

func (m *scriptedMember) Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error) {
	if m.txns.Add(1) == 1 {
		return nil, m.firstTxn
	}
	return &pb.TxnResponse{Header: &pb.ResponseHeader{Revision: 2}, Succeeded: true}, nil
}

func (m *scriptedMember) Range(_ context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	return m.onRange(request)
}

func (m *scriptedMember) serve(t *testing.T) etcd.Config {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pb.RegisterKVServer(server, m)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return etcd.Config{Servers: []string{"http://" + listener.Addr().String()}}
}

func TestAWriteIsRepeatedOnlyIfItCertainlyHadNoEffect(t *testing.T) {
	const repeated, unknown = "repeated", "unknown"
	outcomes := map[string]error{"busy": etcd.ErrBusy, "refused": etcd.ErrRefused, "full": etcd.ErrFull, "too large": etcd.ErrTooLarge}
	for answer, want := range map[error]string{
		rpctypes.ErrGRPCNoLeader:                   repeated,
		rpctypes.ErrGRPCNotSupportedForLearner:     repeated,
		rpctypes.ErrGRPCLeaseNotFound:              repeated,
		rpctypes.ErrGRPCRequestTooManyRequests:     "busy",
		rpctypes.ErrGRPCPermissionDenied:           "refused",
		rpctypes.ErrGRPCNoSpace:                    "full",
		rpctypes.ErrGRPCRequestTooLarge:            "too large",
		rpctypes.ErrGRPCTimeout:                    unknown,
		rpctypes.ErrGRPCTimeoutDueToLeaderFail:     unknown,
		rpctypes.ErrGRPCTimeoutDueToConnectionLost: unknown,
		rpctypes.ErrGRPCStopped:                    unknown,
		rpctypes.ErrGRPCCanceled:                   unknown,
		rpctypes.ErrGRPCDeadlineExceeded:           unknown,
		errors.New("of a later release"):           unknown,
	} {
		member := &scriptedMember{firstTxn: answer}
		err := put(t.Context(), connect(t, member.serve(t)), "/a", 0)
		got := unknown
		for name, outcome := range outcomes {
			if errors.Is(err, outcome) {
				got = name
			}
		}
		if member.txns.Load() > 1 && err == nil {
			got = repeated
		}
		if got != want {
			t.Errorf("after %q: got %s (%v), want %s", answer, got, err, want)
		}
	}
}

func TestAReadMovesOnAtAnyErrorThatIsNotAboutTheRequest(t *testing.T) {
	sound := &scriptedMember{onRange: func(*pb.RangeRequest) (*pb.RangeResponse, error) {
		return &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: 7}}, nil
	}}
	for _, answer := range []error{
		rpctypes.ErrGRPCNotSupportedForLearner, rpctypes.ErrGRPCCorrupt, rpctypes.ErrGRPCRequestTooManyRequests, errors.New("new"),
	} {
		var asked atomic.Bool
		faulty := &scriptedMember{onRange: func(*pb.RangeRequest) (*pb.RangeResponse, error) {
			asked.Store(true)
			return nil, answer
		}}
		config := etcd.Config{Servers: append(faulty.serve(t).Servers, sound.serve(t).Servers...)}
		for !asked.Load() { // a client begins with either
			if _, err := connect(t, config).Revision(t.Context()); err != nil {
				t.Fatalf("after %q: %v", answer, err)
			}
		}
	}
}

func TestPagesFollowTheSizeOfTheValues(t *testing.T) {
	const small, large = 3000, 40
	value := make([]byte, 1<<20)
	var pages, largestPage atomic.Int64
	member := &scriptedMember{onRange: func(request *pb.RangeRequest) (*pb.RangeResponse, error) {
		page := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: 7}}
		size := 0
		for i := 0; i < small+large && !request.CountOnly && !page.More; i++ {
			kv := &mvccpb.KeyValue{Key: fmt.Appendf(nil, "/registry/a/%04d", i)}
			if i >= small {
				kv.Value = value
			}
			if page.More = len(page.Kvs) == int(request.Limit); !page.More && string(kv.Key) >= string(request.Key) {
				page.Kvs, size = append(page.Kvs, kv), size+len(kv.Value)
			}
		}
		if size > 20<<20 {
			return nil, rpctypes.ErrGRPCTimeout
		}
		pages.Add(1)
		largestPage.Store(max(largestPage.Load(), int64(len(page.Kvs))))
		return page, nil
	}}
	entries, _, err := connect(t, member.serve(t)).Load(t.Context())
	if err != nil || len(entries) != small+large || largestPage.Load() != 1000 || pages.Load() > 30 {
		t.Errorf("got %d entries and %v, in %d pages of up to %d keys", len(entries), err, pages.Load(), largestPage.Load())
	}
}

func TestALeaseHasAThousandKeysAtMostAndIsReplacedWhenItIsLost(t *testing.T) {
	cluster := etcdtest.Start(t, 1)
	ctx, client, admin := t.Context(), connect(t, cluster.Config), cluster.Admin()
	var writing sync.WaitGroup
	for batch := range 30 {
		writing.Go(func() {
			var txn etcd.Txn
			for i := range 100 {
				txn.Puts = append(txn.Puts, etcd.Put{Key: fmt.Sprint("/events/", batch, "-", i), TTL: time.Hour})
			}
			if _, _, err := client.Commit(ctx, txn); err != nil {
				t.Error(err)
			}
		})
	}
	writing.Wait()
	if err := put(ctx, client, "/events/on-a-lease-with-room", time.Hour); err != nil {
		t.Fatal(err)
	}
	leases := must(admin.Leases(ctx)).Leases
	if len(leases) < 4 || len(leases) > 5 { // one more if a minute has ended meanwhile
		t.Errorf("3,001 keys are on %d leases", len(leases))
	}
	for _, lease := range leases {
		if keys := len(must(admin.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())).Keys); keys > 1000 {
			t.Errorf("a lease has %d keys", keys)
		}
		must(admin.Revoke(ctx, lease.ID))
	}
	if err := put(ctx, client, "/events/later", time.Hour); err != nil {
		t.Errorf("after the leases were revoked: %v", err)
	}
}

func TestAUserLogsInAndDoesSoAgain(t *testing.T) {
	cluster := etcdtest.Start(t, 1, "--bcrypt-cost", "4")
	ctx, admin := t.Context(), cluster.Admin()
	for _, user := range []string{"root", "setpoint", "replica", "narrow"} { // the second is the certificate's, and so admin's
		must(admin.UserAdd(ctx, user, "hunter2"))
		must(admin.RoleAdd(ctx, user))
		must(admin.UserGrantRole(ctx, user, user))
	}
	must(admin.UserGrantRole(ctx, "setpoint", "root"))
	must(admin.RoleGrantPermission(ctx, "replica", "\x00", "\x00", clientv3.PermissionType(clientv3.PermRead)))
	for _, role := range []string{"replica", "narrow"} {
		must(admin.RoleGrantPermission(ctx, role, "/registry/", "/registry0", clientv3.PermissionType(clientv3.PermReadWrite)))
	}
	must(admin.AuthEnable(ctx))

	config := cluster.Config
	for _, c := range [][3]string{{"replica", "hunter3", "authentication failed"}, {"narrow", "hunter2", "allowed to read all keys"}} {
		config.User, config.Password = c[0], c[1]
		if got := fmt.Sprint(connect(t, config).CheckAccess(ctx)); !strings.Contains(got, c[2]) || strings.Contains(got, "hunter") {
			t.Errorf("as %s: got %s, want %q and no password", c[0], got, c[2])
		}
	}

	config.User, config.PasswordFile = "replica", filepath.Join(t.TempDir(), "password")
	var client *etcd.Client
	for _, password := range []string{"first", "second"} { // a change also ends the user's tokens
		must(admin.UserChangePassword(ctx, "replica", password))
		if err := os.WriteFile(config.PasswordFile, []byte(password+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if client == nil {
			client = connect(t, config)
		}
		before := must(client.Revision(ctx))
		if err := errors.Join(client.CheckAccess(ctx), put(ctx, client, "/events/"+password, time.Hour)); err != nil {
			t.Fatal(err)
		}
		following, stop := context.WithCancel(ctx)
		err := client.Watch(following, before, func(uint64, []etcd.Entry) { stop() })
		if following.Err() == nil {
			t.Errorf("the watch brought nothing: %v", err)
		}
		stop()
	}
}

func TestHalfALoginIsRefused(t *testing.T) {
	for want, config := range map[string]etcd.Config{
		"no password for":   {User: "replica"},
		"but no user":       {Password: "hunter2"},
		"a name alone":      {User: "replica:hunter2"},
		"no such file":      {User: "replica", Password: "hunter2", PasswordFile: filepath.Join(t.TempDir(), "missing")},
		"user or password":  {Servers: []string{"http://replica:hunter2@127.0.0.1:1"}},
		"must be one name,": {Prefix: "/registry/inner"},
	} {
		config.Servers = append(config.Servers, "http://127.0.0.1:1")
		_, err := etcd.New(config, slog.New(slog.DiscardHandler))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter") {
			t.Errorf("got %s, want %q and no password", got, want)
		}
	}
}
