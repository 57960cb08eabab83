package kubectl

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spf13/pflag"
)

func TestReloadKeepsToTheFirstContextAndTheFlags(t *testing.T) {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	write := func(content string) {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const kubeconfig = `{apiVersion: v1, kind: Config, current-context: %s,
		clusters: [{name: a, cluster: {server: "https://127.0.0.1:%d"}}, {name: b, cluster: {server: "https://127.0.0.1:9"}}],
		contexts: [{name: a, context: {cluster: a}}, {name: b, context: {cluster: b}}]}`
	write(fmt.Sprintf(kubeconfig, "a", 1))
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := NewReadOnlyFlags(set, "")
	if err := set.Parse([]string{"--kubeconfig", file, "--token=t", "--as=bob", "--as-group=x,y", "--as-group=z"}); err != nil {
		t.Fatal(err)
	}
	if _, _, err := flags.Find(io.Discard); err != nil {
		t.Fatal(err)
	}
	write(fmt.Sprintf(kubeconfig, "b", 2))
	config, err := flags.Reload()
	if err != nil || config.Host != "https://127.0.0.1:2" || config.Impersonate.UserName != "bob" ||
		!slices.Equal(config.Impersonate.Groups, []string{"x,y", "z"}) {
		t.Errorf("got %v, %v", config, err)
	}
	write("")
	if config, err := flags.Reload(); err == nil {
		t.Errorf("an empty kubeconfig leads to %s", config.Host)
	}
}
