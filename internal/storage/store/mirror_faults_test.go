//go:build unix

package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

// join opens a store on etcd as a replica does, whose first write marks the prefix as Setpoint's.
func join(t *testing.T, config etcd.Config) fixture {
	t.Helper()
	f := open(t, Options{Etcd: connect(t, config)})
	_, err := f.store.Secret(t.Context(), "key", func() ([]byte, error) { return []byte("secret"), nil })
	must(t, err)
	return f
}

// behindProxy returns a configuration by which a cluster's first member is reached through a proxy.
func behindProxy(t *testing.T, config etcd.Config) (etcd.Config, *etcdtest.Link) {
	link := etcdtest.NewLink(t, config.Servers[0])
	config.Servers = []string{link.URL}
	return config, link
}

func podOfSize(name string, bytes int) *example.Pod {
	return &example.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"a": strings.Repeat("x", bytes)}}}
}

// putMegabytes writes values that no resource decodes, which keeps the tests cheap.
func putMegabytes(t *testing.T, client *etcd.Client, count int) {
	for i := range count {
		put := etcd.Put{Key: fmt.Sprint("/large/", i), Value: make([]byte, 1<<20)}
		_, _, err := client.Commit(t.Context(), etcd.Txn{Puts: []etcd.Put{put}})
		must(t, err)
	}
}

func TestReplicasPassOverALearner(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 1)
	cluster.AddLearner()
	config, link := behindProxy(t, cluster.Config)
	config.Servers = append(config.Servers, cluster.Servers[1])
	for i := range 8 { // each begins with a member of its own choice
		f := join(t, config)
		create(t, f, fmt.Sprint("before-", i))
		link.Cut()
		link.Mend()
		must(t, f.store.CatchUp(t.Context()))
		create(t, f, fmt.Sprint("after-", i))
		f.store.Close()
	}
}

func TestAReplicaReplacesASilentConnection(t *testing.T) {
	t.Parallel()
	config, link := behindProxy(t, etcdtest.Start(t, 1).Config)
	f := join(t, config)
	link.Silence()
	if err := f.store.CatchUp(t.Context()); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("got %v, want a refusal while the connection is silent", err)
	}
	for refusals := 0; f.store.CatchUp(t.Context()) != nil; refusals++ {
		if refusals == 3 {
			t.Fatal("there is no new connection")
		}
	}
	create(t, f, "again")
}

// Each transfer takes several times as long as a member may be silent.
func TestAReplicaOnASlowLinkGetsEverythingOnce(t *testing.T) {
	t.Parallel()
	const megabytes, bytesPerSecond = 12, 1 << 20
	for _, situation := range []string{"it starts", "it is behind"} {
		t.Run(situation, func(t *testing.T) {
			t.Parallel()
			direct := etcdtest.Start(t, 1).Config
			config, link := behindProxy(t, direct)
			f := join(t, config)
			link.Cut()
			if situation == "it starts" {
				f.store.Close()
			}
			putMegabytes(t, connect(t, direct), megabytes)
			link.Throttle(bytesPerSecond)
			link.Mend()
			if situation == "it starts" {
				f = join(t, config)
			}
			must(t, f.store.CatchUp(t.Context()))
			if f.store.lookUp(fmt.Sprint("/large/", megabytes-1)) == nil {
				t.Error("the last value is missing")
			}
			if sent := link.Received() >> 20; sent > megabytes {
				t.Errorf("etcd sent %d MiB for %d", sent, megabytes)
			}
		})
	}
}

func TestAFullEtcdRefusesWritesAndTakesDeletes(t *testing.T) {
	t.Parallel()
	config := etcdtest.Start(t, 1, "--quota-backend-bytes", fmt.Sprint(2<<20)).Config
	f := join(t, config)
	create(t, f, "small")
	var err error
	for i := 0; err == nil; i++ {
		name := fmt.Sprint("large-", i)
		err = f.Create(t.Context(), "/pods/"+name, podOfSize(name, 500<<10), nil, 0)
	}
	for _, ttl := range []uint64{0, 3600} {
		// Only the write that filled etcd may have been made, and the alarm is raised in the background.
		for i := 0; i < 100 && (i == 0 || !strings.Contains(fmt.Sprint(err), "was not saved")); i++ {
			err = f.Create(t.Context(), fmt.Sprint("/pods/late-", ttl, "-", i), &example.Pod{}, nil, ttl)
		}
		var status apierrors.APIStatus
		if !errors.As(err, &status) || status.Status().Code != http.StatusInsufficientStorage ||
			err.Error() != "the change was not saved: etcd has no space left" {
			t.Errorf("got %v, want a plain 507", err)
		}
	}
	restarted := join(t, config)
	must(t, restarted.Delete(t.Context(), "/pods/small", &example.Pod{}, nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}))
	must(t, f.store.CatchUp(t.Context()))
	if f.Peek("/pods/small") != nil {
		t.Error("the deleted object is still there")
	}
	stale := etcd.Txn{IfRevisions: map[string]uint64{"/pods/large-0": 1}, Deletes: []string{"/pods/large-0"}}
	if _, made, err := connect(t, config).Commit(t.Context(), stale); made || err != nil {
		t.Errorf("a delete of an earlier version: made %t, and %v", made, err)
	}
}

func TestAClientIsToldWhetherItsWriteMayHaveBeenSaved(t *testing.T) {
	for cause, want := range map[error]metav1.Status{
		etcd.ErrBusy:             {Code: http.StatusTooManyRequests, Message: "was not saved"},
		etcd.ErrRefused:          {Code: http.StatusServiceUnavailable, Message: "was not saved"},
		etcd.ErrTooLarge:         {Code: http.StatusRequestEntityTooLarge, Message: "/pods/a was not saved"},
		context.DeadlineExceeded: {Code: http.StatusGatewayTimeout, Message: "may or may not be saved"},
	} {
		err := new(mirror).apiErrorFor(t.Context(), &write{change: change{key: "/pods/a"}}, cause)
		got := statusOf(err).(*metav1.Status)
		seconds, _ := apierrors.SuggestsClientDelay(err)
		if got.Code != want.Code || !strings.Contains(got.Message, want.Message) || (seconds > 0) != errors.Is(cause, etcd.ErrBusy) {
			t.Errorf("%v: got %+v, want %d and %q", cause, got, want.Code, want.Message)
		}
	}
}

// A quantity stores its string when it is first asked for it, which is a data race once the object is shared.
func TestReadingAMirroredObjectDoesNotChangeIt(t *testing.T) {
	f := join(t, etcdtest.Start(t, 1).Config)
	volumes, err := f.store.Resource(ResourceConfig{
		Prefix: "/volumes", ShareMemory: true, New: func() runtime.Object { return &corev1.Pod{} },
		Codec: scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion),
	})
	must(t, err)
	source := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("8Gi"))}}
	must(t, volumes.Create(t.Context(), "/volumes/a", &corev1.Pod{
		Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: source}}},
	}, nil, 0))
	shared := volumes.Peek("/volumes/a").(*corev1.Pod).Spec.Volumes[0].EmptyDir.SizeLimit
	before := *shared
	if shared.String() != "8Gi" || !reflect.DeepEqual(before, *shared) {
		t.Errorf("%#v became %#v", before, *shared)
	}
}
