package standalone

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// writers returns the credentials of each runner.
func (o Options) writers() (func(controller, component string) *rest.Config, error) {
	client, err := corev1client.NewForConfig(o.Tuning.Limit(o.Cluster))
	if err != nil {
		return nil, err
	}
	configs := map[string]*rest.Config{}
	for _, c := range o.Controllers {
		config := o.Cluster
		if o.OwnAccounts && c.Account != "" {
			as := &account{
				accounts: client.ServiceAccounts(metav1.NamespaceSystem), name: c.Account, mayCreate: o.DryRun == nil,
				lock: make(chan struct{}, 1),
			}
			config = rest.AnonymousClientConfig(config)
			config.Transport = o.Cluster.Transport
			config.Wrap(func(next http.RoundTripper) http.RoundTripper { return accountTransport{as, next} })
		}
		for _, runner := range c.Runners {
			id, _ := runner.Describe()
			configs[id.Name] = o.Tuning.Limit(config)
		}
	}
	return func(controller, _ string) *rest.Config { return configs[controller] }, nil
}

const tokenLifetime = time.Hour

// An account keeps a token of a ServiceAccount. client-go's token sources take no context, so while the
// server hangs they would keep a leader from stopping.
type account struct {
	accounts  corev1client.ServiceAccountInterface
	name      string
	mayCreate bool

	lock    chan struct{} // held while a token is fetched; unlike a mutex, it can be waited for with a context
	current atomic.Pointer[accountToken]
}

type accountToken struct {
	text    string
	renewAt time.Time
}

type accountTransport struct {
	*account
	next http.RoundTripper
}

func (a accountTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	token, err := a.token(req.Context())
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+token.text)
	response, err := a.next.RoundTrip(req)
	if err == nil && response.StatusCode == http.StatusUnauthorized { // as when the account has been deleted
		a.current.CompareAndSwap(token, nil)
	}
	return response, err
}

func (a *account) token(ctx context.Context) (*accountToken, error) {
	select {
	case a.lock <- struct{}{}:
		defer func() { <-a.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	asked := time.Now()
	if known := a.current.Load(); known != nil && asked.Before(known.renewAt) {
		return known, nil
	}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}
	issued, err := a.accounts.CreateToken(ctx, a.name, request, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) && a.mayCreate {
		_, err = a.accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: a.name}},
			metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			issued, err = a.accounts.CreateToken(ctx, a.name, request, metav1.CreateOptions{})
		}
	}
	if err != nil {
		// Not wrapped: a NotFound here must not pass for the answer to the request that needed the token.
		return nil, fmt.Errorf("cannot get a token of the ServiceAccount kube-system/%s: %s", a.name, err.Error())
	}
	// By our own clock, and early: the server may have shortened it, and a refusal renews it anyway.
	token := &accountToken{issued.Status.Token, asked.Add(tokenLifetime / 2)}
	a.current.Store(token)
	return token, nil
}
