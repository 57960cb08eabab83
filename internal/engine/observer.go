package engine

import (
	"net/http"

	"k8s.io/client-go/rest"
)

// An Observer is how a test learns of an operator's reconciles, whichever library runs them. The calls for one key do
// not overlap.
type Observer interface {
	Began(key string)
	// Ended may come once for several calls of Began.
	Ended(key string, err error)
}

// An ObservedTransport is the Transport of the rest.Config that a test gives to an operator. It travels with the
// connection to the cluster, so an operator needs no code for it.
type ObservedTransport struct {
	http.RoundTripper
	Observer Observer
}

// ObserverOf returns the observer of a configuration's transport, or nil.
func ObserverOf(config *rest.Config) Observer {
	observed, _ := config.Transport.(*ObservedTransport)
	if observed == nil {
		return nil
	}
	return observed.Observer
}
