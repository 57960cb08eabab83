package datadir

import (
	"os"
	"sync"
	"testing"
)

func lock(t *testing.T, folder string) *Dir {
	t.Helper()
	d, err := Lock(folder)
	must(t, err)
	return d
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReadyNeedsBothTheLockAndTheKubeconfig(t *testing.T) {
	folder := t.TempDir()
	expect := func(when string, want bool) {
		t.Helper()
		if got := Ready(folder); got != want {
			t.Errorf("Ready is %v %s", got, when)
		}
	}
	expect("in an empty folder", false)
	d := lock(t, folder)
	expect("during the start", false)
	must(t, d.Write(Kubeconfig, nil))
	expect("after the start", true)
	must(t, d.Unlock())
	expect("after a crash", false)
}

func TestProbesNeverMakeAStartFail(t *testing.T) {
	folder := t.TempDir()
	must(t, os.WriteFile(Kubeconfig.In(folder), nil, 0o600))
	var probes sync.WaitGroup
	t.Cleanup(probes.Wait)
	probes.Go(func() {
		for t.Context().Err() == nil {
			Ready(folder)
		}
	})
	for range 300 {
		must(t, lock(t, folder).Unlock())
	}
}

func TestWriteReplacesTheDraftOfACrash(t *testing.T) {
	d := lock(t, t.TempDir())
	defer func() { must(t, d.Unlock()) }()
	draft := d.Path(Port) + ".new"
	must(t, os.WriteFile(draft, []byte("half of someth"), 0o644))
	must(t, d.Write(Port, []byte("6443")))
	if got, _ := os.ReadFile(d.Path(Port)); string(got) != "6443" || Exists(draft) {
		t.Errorf("the file holds %q; draft left: %v", got, Exists(draft))
	}
}
