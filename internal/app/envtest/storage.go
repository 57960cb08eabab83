package envtest

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// dataDirPath is where the stand-in for etcd tells its --data-dir.
const dataDirPath = "/setpoint/data-dir"

// chooseStorage keeps the objects for as long as upstream's would be kept, which is while etcd's folder is there. So a
// suite can restart or kill the API server. With the stand-in they are in a data folder within that folder, and with a
// real etcd they are in that.
func chooseStorage(ctx context.Context, config etcd.Config, opts *cluster.Options) error {
	if len(config.Servers) == 0 {
		return nil
	}
	folder, isStandIn, err := askStandIn(ctx, config.Servers[0])
	switch {
	case err != nil:
		return fmt.Errorf("cannot reach --etcd-servers: %w", err)
	case !isStandIn:
		opts.Etcd = config
	case folder != "":
		opts.DataDir = filepath.Join(folder, "setpoint-"+hex.EncodeToString([]byte(config.Prefix)))
		opts.Unsynced = true
	}
	return nil
}

// askStandIn asks only on loopback, since no other machine may name a folder to write to.
func askStandIn(ctx context.Context, server string) (folder string, isStandIn bool, err error) {
	address, err := url.Parse(server)
	if err != nil {
		return "", false, err
	}
	if address.Scheme != "http" || address.Hostname() != "localhost" && !net.ParseIP(address.Hostname()).IsLoopback() {
		return "", false, nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.JoinPath(dataDirPath).String(), nil)
	if err != nil {
		return "", false, err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 20 * time.Second}
	response, err := client.Do(req)
	if err != nil {
		return "", false, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), response.StatusCode == http.StatusOK, err
}
