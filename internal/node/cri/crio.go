//go:build linux

package cri

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/BurntSushi/toml"
)

// crioConfig is the part of CRI-O's configuration that the CRI has no field for.
type crioConfig struct {
	Crio struct {
		Network struct {
			Dir        string   `toml:"network_dir"`
			PluginDirs []string `toml:"plugin_dirs"`
		}
	}
}

// getCRIOConfig reads the configuration from the HTTP endpoint that CRI-O serves on its socket, beside gRPC.
func getCRIOConfig(ctx context.Context, socket string) (config crioConfig, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://crio/config", nil)
	if err != nil {
		return config, err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", socket)
	}
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return config, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return config, fmt.Errorf("CRI-O answers %s", response.Status)
	}
	_, err = toml.NewDecoder(response.Body).Decode(&config)
	return config, err
}
