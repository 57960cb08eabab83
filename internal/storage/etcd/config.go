package etcd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
)

// DefaultPrefix is upstream's.
const DefaultPrefix = "/registry"

// Config says how to reach a cluster.
type Config struct {
	// Servers are the members' client URLs.
	Servers []string
	// Prefix starts every key. The default is DefaultPrefix.
	Prefix string
	// The files are for https. Each is optional.
	CAFile, CertFile, KeyFile string
	// User is for an etcd that has authentication enabled. It needs a password.
	User string
	// PasswordFile goes before Password. It is read again when etcd refuses the password, so it can be replaced.
	Password, PasswordFile string
}

// prefix allows one name only, since otherwise one cluster's keys could lie within another's.
func (config Config) prefix() (string, error) {
	name := strings.Trim(cmp.Or(config.Prefix, DefaultPrefix), "/")
	if name == "" || strings.Contains(name, "/") {
		return "", fmt.Errorf("the etcd prefix %q must be one name, such as %s", config.Prefix, DefaultPrefix)
	}
	return "/" + name, nil
}

// endpoint checks a server's URL. It returns no TLS settings for http.
func (config Config) endpoint(server string) (string, *tls.Config, error) {
	address, err := url.Parse(server)
	if err != nil || address.Port() == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		// The URL is not quoted, because it may hold a password.
		return "", nil, errors.New(
			"an etcd server must be given as https://HOST:PORT or http://HOST:PORT, with no user or password")
	}
	endpoint := address.Scheme + "://" + address.Host
	if address.Scheme == "http" {
		if config.CAFile+config.CertFile+config.KeyFile != "" {
			return "", nil, fmt.Errorf("there are TLS files for etcd, but %s is not https", server)
		}
		return endpoint, nil, nil
	}
	settings, err := config.tls()
	if err != nil {
		return "", nil, fmt.Errorf("cannot use the TLS files for etcd: %w", err)
	}
	return endpoint, settings, nil
}

// tls reads the client's certificate anew for each connection, so that it can be replaced.
func (config Config) tls() (*tls.Config, error) {
	if (config.CertFile == "") != (config.KeyFile == "") {
		return nil, errors.New("a certificate and its key must be given together")
	}
	files := transport.TLSInfo{TrustedCAFile: config.CAFile, CertFile: config.CertFile, KeyFile: config.KeyFile}
	return files.ClientConfig()
}

// password refuses half of a login, which etcd's client would ignore.
func (config Config) password() (string, error) {
	password := config.Password
	if config.PasswordFile != "" {
		text, err := os.ReadFile(config.PasswordFile)
		if err != nil {
			return "", fmt.Errorf("cannot read the password for etcd: %w", err)
		}
		password = strings.TrimRight(string(text), "\r\n")
	}
	switch {
	case strings.Contains(config.User, ":"): // etcdctl's form; not quoted, because the rest is a password
		return "", errors.New("the etcd user must be a name alone, with no password after a colon")
	case config.User == "" && password+config.PasswordFile != "":
		return "", errors.New("there is a password for etcd, but no user")
	case config.User != "" && password == "":
		return "", fmt.Errorf("there is no password for the etcd user %q", config.User)
	}
	return password, nil
}
