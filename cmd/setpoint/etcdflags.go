package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// etcdPasswordVariable holds etcd's password. There is no flag for it, because other users of a machine can read a
// command line.
const etcdPasswordVariable = "SETPOINT_ETCD_PASSWORD"

func etcdFlags(config *etcd.Config) *pflag.FlagSet {
	flags := newFlagSet("etcd")
	flags.StringSliceVar(&config.Servers, "etcd-servers", nil,
		"client `URLs` of the etcd members that hold the data and the keys")
	flags.StringVar(&config.CAFile, "etcd-cafile", "", "`file` with the CA of etcd's certificates")
	flags.StringVar(&config.CertFile, "etcd-certfile", "", "`file` with the certificate to present to etcd")
	flags.StringVar(&config.KeyFile, "etcd-keyfile", "", "`file` with the key of --etcd-certfile")
	flags.StringVar(&config.User, "etcd-user", "", "`name` to log in with, if etcd has authentication enabled")
	flags.StringVar(&config.PasswordFile, "etcd-password-file", "",
		"`file` with the password of --etcd-user (default: the value of $"+etcdPasswordVariable+")")
	config.Password = os.Getenv(etcdPasswordVariable)
	flags.StringVar(&config.Prefix, "etcd-prefix", etcd.DefaultPrefix, "`prefix` of all keys")
	return flags
}

// checkEtcdFlags refuses etcd flags without a server. Otherwise a script whose list of servers came out empty would
// silently use a data folder.
func checkEtcdFlags(flags *pflag.FlagSet) (err error) {
	if servers, _ := flags.GetStringSlice("etcd-servers"); len(servers) == 0 {
		flags.Visit(func(given *pflag.Flag) {
			if strings.HasPrefix(given.Name, "etcd-") {
				err = fmt.Errorf("--%s is given, and --etcd-servers names no server", given.Name)
			}
		})
	}
	return err
}
