package extension

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/transport"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
)

// A remote is the aggregated server of one APIService, for as long as its spec stays the same.
type remote struct {
	api       *API
	key       string
	version   schema.GroupVersion
	service   apiregistration.ServiceReference
	transport *http.Transport
	unusable  error // why no connection can be trusted

	probeResult atomic.Pointer[probeResult] // nil while the server is down
}

// remote returns the aggregated server of a group version, or nil.
func (a *API) remote(version schema.GroupVersion) *remote {
	a.mu.Lock()
	defer a.mu.Unlock()
	name := serviceName(version)
	last, key := a.remotes[name], ""
	service, found := a.apiService(name)
	if found && versionOf(service) != version {
		return nil // dots in the version make another group's name
	}
	if found && service.Spec.Service != nil && !a.isBuiltIn(version) {
		key = fmt.Sprint(service.UID, *service.Spec.Service, service.Spec.InsecureSkipTLSVerify, string(service.Spec.CABundle))
	}
	if last != nil && last.key != key {
		last.transport.CloseIdleConnections()
		delete(a.remotes, name)
	}
	if key != "" && a.remotes[name] == nil {
		a.remotes[name] = a.newRemote(key, service)
	}
	return a.remotes[name]
}

func (a *API) allRemotes() (all []*remote) {
	for _, service := range a.apiServices() {
		if r := a.remote(versionOf(service)); r != nil {
			all = append(all, r)
		}
	}
	return all
}

func (a *API) newRemote(key string, service *apiregistration.APIService) *remote {
	r := &remote{api: a, key: key, version: versionOf(service), service: *service.Spec.Service}
	trust := &tls.Config{
		MinVersion:           tls.VersionTLS12,
		ServerName:           r.service.Name + "." + r.service.Namespace + ".svc",
		InsecureSkipVerify:   service.Spec.InsecureSkipTLSVerify,
		GetClientCertificate: a.proxyCertificate,
	}
	if len(service.Spec.CABundle) > 0 {
		trust.RootCAs = x509.NewCertPool()
		if !trust.RootCAs.AppendCertsFromPEM(service.Spec.CABundle) {
			r.unusable = errors.New("spec.caBundle holds no PEM certificate")
		}
	}
	// It speaks HTTP/1.1 only, which upgrades need.
	r.transport = &http.Transport{
		DialContext: a.config.Dial, TLSClientConfig: trust, DisableCompression: true,
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 90 * time.Second, MaxIdleConnsPerHost: 25,
	}
	return r
}

func (a *API) proxyCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	proxy, err := a.config.FrontProxy()
	if err != nil {
		return nil, err
	}
	certificate, err := proxy.Client.TLS()
	return &certificate, err
}

// closeIdleConnections closes the connections to aggregated servers, each as soon as it is idle.
func (a *API) closeIdleConnections() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.remotes {
		r.transport.CloseIdleConnections()
	}
}

// ServeHTTP passes a request on in its user's name. Watches stream, and upgrades become a tunnel.
func (r *remote) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	unavailable := func(w http.ResponseWriter, req *http.Request, cause error) {
		r.api.writeError(w, req,
			apierrors.NewServiceUnavailable(fmt.Sprintf("the server of %s is unavailable: %v", r.version, cause)))
	}
	if err := r.checkAvailable(); err != nil {
		unavailable(w, req, err)
		return
	}
	endpoint, err := r.api.config.Services.ResolveEndpoint(r.service.Namespace, r.service.Name, r.service.Port)
	if r.api.config.IsStoodIn(err) {
		r.serveSimulated(w, req)
		return
	} else if err != nil {
		unavailable(w, req, err)
		return
	}
	if r.unusable != nil {
		unavailable(w, req, r.unusable)
		return
	}
	defer func() {
		// The proxy aborts a response that breaks off. That is expected if this side ended it.
		if cause := recover(); cause != nil && (cause != http.ErrAbortHandler || req.Context().Err() == nil) { // a panic's value
			panic(cause)
		}
	}()
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(endpoint)
			p.SetXForwarded()
			setIdentityHeaders(p.Out)
		},
		Transport:      r.transport,
		ModifyResponse: refuseRedirect,
		ErrorHandler:   unavailable,
		ErrorLog:       slog.NewLogLogger(r.api.config.Log.Handler(), slog.LevelDebug),
	}
	w.Header().Del("Audit-Id") // the answer brings both again
	w.Header().Del("Cache-Control")
	proxy.ServeHTTP(w, req)
}

func (r *remote) checkAvailable() error {
	if service, found := r.api.apiService(serviceName(r.version)); found {
		if c := apiregistration.GetAPIServiceConditionByType(service, apiregistration.Available); c != nil {
			if c.Status == apiregistration.ConditionTrue {
				return nil
			}
			return errors.New(c.Reason)
		}
	}
	return errors.New("it has not answered yet")
}

// setIdentityHeaders replaces all that the client says about itself with what the server has verified.
func setIdentityHeaders(req *http.Request) {
	for name := range req.Header {
		if lower := strings.ToLower(name); lower == "authorization" ||
			strings.HasPrefix(lower, "x-remote-") || strings.HasPrefix(lower, "impersonate-") {
			delete(req.Header, name)
		}
	}
	// A WebSocket client may send its token as a protocol.
	const protocols = "Sec-Websocket-Protocol"
	offered := slices.DeleteFunc(strings.Split(strings.Join(req.Header.Values(protocols), ","), ","), func(p string) bool {
		return p == "" || strings.Contains(p, "base64url.bearer.authorization.k8s.io.")
	})
	req.Header.Del(protocols)
	if len(offered) > 0 {
		req.Header.Set(protocols, strings.TrimSpace(strings.Join(offered, ",")))
	}
	if id, found := audit.AuditIDFrom(req.Context()); found {
		req.Header.Set("Audit-Id", string(id))
	}
	if user, found := request.UserFrom(req.Context()); found {
		transport.SetAuthProxyHeaders(req, user.GetName(), user.GetUID(), user.GetGroups(), user.GetExtra())
	}
}

// refuseRedirect keeps an aggregated server from sending a client, with its credentials, elsewhere.
func refuseRedirect(response *http.Response) error {
	if response.StatusCode/100 == 3 && response.Header.Get("Location") != "" {
		return errors.New("it answered with a redirect, which is not passed on")
	}
	return nil
}
