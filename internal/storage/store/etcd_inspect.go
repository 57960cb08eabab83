package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

const (
	// apiServerLeases has a key for each kube-apiserver that runs, which expires within seconds of its end.
	apiServerLeases = "/masterleases/"
	// nodePortRange is a key that every kube-apiserver writes at its first start.
	nodePortRange = "/ranges/servicenodeports"
)

var errRestoreUnfinished = errors.New("a restore into this etcd has not finished: wait for it, or run it again")

// A prefixState says what a prefix of etcd holds.
type prefixState int

const (
	holdsNothing prefixState = iota
	holdsUnfinishedRestore
	holdsCluster
)

// inspect finds out what a prefix holds, and refuses one that is another program's. It writes nothing.
//
// The first write of a new cluster is one of its secrets, and that of a restore is restoringKey, which goes only once
// the secrets are there. The keys are read in the order that makes this hold while others start or restore:
// whoever wrote a key that the first read finds has also written one that a later read finds.
func inspect(ctx context.Context, client *etcd.Client) (prefixState, error) {
	if err := client.CheckAccess(ctx); err != nil {
		return 0, fmt.Errorf("cannot read from %w", err)
	}
	first := map[string]string{}
	for _, begin := range []string{"/", restoringKey, secretPrefix, apiServerLeases, nodePortRange} {
		key, err := client.First(ctx, begin)
		if err != nil {
			return 0, fmt.Errorf("cannot read from %w", err)
		}
		first[begin] = key
	}
	const advice = "name another etcd, or another prefix with --etcd-prefix"
	switch prefix := client.Prefix(); {
	case first[apiServerLeases] != "":
		return 0, fmt.Errorf("a kube-apiserver is using %s in this etcd: %s", prefix, advice)
	case first[restoringKey] != "":
		return holdsUnfinishedRestore, nil
	case first[secretPrefix] != "":
		return holdsCluster, nil
	case first[nodePortRange] != "":
		return 0, fmt.Errorf("%s in this etcd holds a cluster that is not Setpoint's: %s", prefix, advice)
	case first["/"] != "":
		return 0, fmt.Errorf("%s in this etcd holds data that is not Setpoint's, such as %.200q: %s",
			prefix, prefix+first["/"], advice)
	}
	switch overlaps, err := client.HasAtRoot(ctx, nodePortRange); {
	case err != nil:
		return 0, fmt.Errorf("cannot read from %w", err)
	case overlaps:
		return 0, errors.New("this etcd holds a Kubernetes cluster with the prefix /, which contains every other prefix: " +
			"name another etcd")
	}
	return holdsNothing, nil
}
