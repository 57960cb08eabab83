package logs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, path, text string) {
	t.Helper()
	old, _ := os.ReadFile(path)
	must(t, os.WriteFile(path, append(old, text...), 0o600))
}

func record(second, rest string) string {
	return "2000-01-01T00:00:0" + second + "Z stdout " + rest + "\n"
}

func TestPartsOfALogInSeveralFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	add(t, path+".9", record("1", "F one"))
	add(t, path+".10", record("2", "F ")+record("3", "P thr"))
	add(t, path, record("4", "F ee")+record("5", "F "+strings.Repeat("x", 40000))+record("6", "F five")+
		"2000-01-01T00:00:07Z stdout F unfini")
	for want, options := range map[string]Options{
		"one\n\nthree\nx\nfive\n": {Tail: new(int64(100))},
		"":                        {Tail: new(int64(0))},
		"x\nfive\n":               {Tail: new(int64(2))},
		"ee\nx\nfive\n":           {Tail: new(int64(3))},
		"\nthree\nx\nfive\n":      {Tail: new(int64(5))},
		"one\n\nt":                {LimitBytes: new(int64(6))},
		"2000-01-01T00:00:03.000000000Z three\n": {
			Since: time.Date(2000, 1, 1, 0, 0, 3, 0, time.UTC), Timestamps: true, LimitBytes: new(int64(37)),
		},
	} {
		var out strings.Builder
		must(t, Read(t.Context(), path, options, &out))
		if got := strings.Replace(out.String(), strings.Repeat("x", 40000), "x", 1); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFollowLosesNothingAtARotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "0.log")
		add(t, path, record("1", "F a")+"2000-01-01T00:00:01Z std")
		events := []func(){
			func() { add(t, path, "out F b\n"); must(t, os.Rename(path, path+".1")) },
			func() {
				add(t, path+".1", record("1", "F c"))
				add(t, path+".2", record("1", "F d"))
				add(t, path, record("1", "F e"))
			},
			func() { must(t, os.Remove(path+".1")); add(t, path, record("1", "F last")) },
		}
		var out strings.Builder
		must(t, Read(t.Context(), path, Options{Follow: func() bool {
			events[0]()
			events = events[1:]
			return len(events) > 0
		}}, &out))
		if got, want := out.String(), "a\nb\nc\nd\ne\nlast\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestRotationKeepsFiveFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	reopen := func() error { return os.WriteFile(path, nil, 0o600) }
	for range 7 {
		must(t, Rotate(path, reopen))
		must(t, os.Truncate(path, MaxSize))
	}
	if err := Rotate(path, func() error { return errors.New("it has exited") }); err == nil {
		t.Error("a failure is not told")
	}
	if _, err := os.Stat(path); err != nil || !slices.Equal(rotated(path), []int{3, 4, 5, 6}) {
		t.Errorf("the files are %v, and the current one: %v", rotated(path), err)
	}
}
