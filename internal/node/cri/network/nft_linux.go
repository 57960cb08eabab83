package network

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
)

// runScript applies an nftables script as one transaction.
//
// The agent does not use sigs.k8s.io/knftables, because that refuses any nft before 1.0.1, such as Debian 11's, and the
// agent asks for no particular version. The library also cannot list the hooks and policies of other tables' chains,
// which FindForwardDropChain needs. It takes rules as text, so it would replace only this function and Rules.Script.
func runScript(ctx context.Context, script string) error {
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = strings.NewReader(script)
	if output, err := nft.CombinedOutput(); err != nil {
		first, _, _ := bytes.Cut(output, []byte("\n"))
		return fmt.Errorf("nft refused the rules: %s (%w)", first, err)
	}
	return nil
}

// FindForwardDropChain names a chain that drops forwarded packets by default, as Docker's and ufw's do, or returns "".
// No rule in the agent's table can override such a chain.
func FindForwardDropChain(ctx context.Context) string {
	var listing struct {
		Nftables []struct {
			Chain struct{ Family, Table, Name, Hook, Policy string }
		}
	}
	output, _ := exec.CommandContext(ctx, "nft", "--json", "list", "chains").Output() // the result is only used for a warning
	_ = json.Unmarshal(output, &listing)
	for _, entry := range listing.Nftables {
		if c := entry.Chain; c.Hook == "forward" && c.Policy == "drop" && (c.Family == "ip" || c.Family == "inet") {
			return c.Family + " " + c.Table + " " + c.Name
		}
	}
	return ""
}
