package serverflags

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/app/cluster"
)

const (
	// discoveryWait is how long a token waits for the first answer of its issuer. The server is ready sooner than that
	// comes, and would otherwise refuse the first good tokens.
	discoveryWait = 5 * time.Second
	// rereadInterval is the least time between two looks at --authentication-config.
	rereadInterval = time.Second
	// handOver is how long replaced authenticators go on working for the requests that are using them.
	handOver = time.Minute
)

// applyIssuers accepts the JWTs that the OIDC flags or --authentication-config ask for.
func (f *Flags) applyIssuers(ctx context.Context, opts *cluster.Options) error {
	given, oidcFlag := &f.authentication, givenOIDCFlag(f.Set)
	ownIssuer := issuerOf(opts)
	switch {
	case given.configFile != "" && oidcFlag != "":
		return f.blame(oidcFlag, f.blame(authenticationConfig, errors.New("only one of the two can be used")))
	case oidcFlag != "":
		config, err := given.oidc.config()
		if err != nil {
			return f.blame(oidcFlag, err)
		}
		started, err := startIssuers(ctx, config, given.oidc.algorithms, ownIssuer)
		if err != nil {
			return f.blame(oidcIssuer, err)
		}
		addTokens(opts, started)
	case given.configFile != "":
		file := &issuersFile{running: ctx, path: given.configFile, ownIssuer: ownIssuer}
		if err := file.read(); err != nil {
			return f.blame(authenticationConfig, err)
		}
		addTokens(opts, file)
		anonymous := file.current.Load().anonymous
		if anonymous != nil && given.anonymous != "" {
			return f.blame(anonymousAuth, errors.New("it cannot be used while --authentication-config has the field anonymous"))
		}
		opts.Security.Anonymous = cmp.Or(anonymous, opts.Security.Anonymous)
	}
	return nil
}

// issuers are the authenticators of one configuration.
type issuers struct {
	authenticator.Token
	anonymous *apiserverapi.AnonymousAuthConfig
	stop      context.CancelFunc
}

func startIssuers(
	ctx context.Context, config *apiserverapi.AuthenticationConfiguration, algorithms []string, ownIssuer string,
) (*issuers, error) {
	compiler, reserved := authenticationcel.NewDefaultCompiler(), []string{ownIssuer}
	if err := validation.ValidateAuthenticationConfiguration(compiler, config, reserved).ToAggregate(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	var all []authenticator.Token
	for _, jwt := range config.JWT {
		options := oidc.Options{
			JWTAuthenticator: jwt, Compiler: compiler, SupportedSigningAlgs: algorithms, DisallowedIssuers: reserved,
		}
		if jwt.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = authorities(jwt.Issuer.CertificateAuthority)
		}
		issuer, err := oidc.New(ctx, options)
		if err != nil {
			stop()
			return nil, fmt.Errorf("the issuer %s: %w", jwt.Issuer.URL, err)
		}
		all = append(all, awaitingDiscovery(issuer))
	}
	return &issuers{union.New(all...), config.Anonymous, stop}, nil
}

type authorities string

func (a authorities) CurrentCABundleContent() []byte { return []byte(a) }

// awaitingDiscovery has a token of the issuer wait while the first request for its keys is under way.
func awaitingDiscovery(issuer oidc.AuthenticatorTokenWithHealthCheck) authenticator.Token {
	deadline := time.Now().Add(discoveryWait)
	answered := func(context.Context) (bool, error) {
		err := issuer.HealthCheck()
		return err == nil || !strings.HasSuffix(err.Error(), "is not initialized"), nil
	}
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		response, ok, err := issuer.AuthenticateToken(ctx, token)
		if err == nil || time.Now().After(deadline) { // Another issuer's token gives no error.
			return response, ok, err
		}
		_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Until(deadline), true, answered) // Try in any case.
		return issuer.AuthenticateToken(ctx, token)
	})
}

// An issuersFile follows the changes of --authentication-config. It looks at the file when a token comes, so an idle
// server needs no timer. Its mu guards the fields below it, and a token that finds it held uses what is current.
type issuersFile struct {
	running         context.Context
	path, ownIssuer string
	current         atomic.Pointer[issuers]

	mu       sync.Mutex
	lastRead time.Time
	text     []byte
}

func (f *issuersFile) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	if f.mu.TryLock() {
		if time.Since(f.lastRead) >= rereadInterval {
			if err := f.read(); err != nil {
				klog.ErrorS(err, "Cannot use the changed --authentication-config, so the last one stays in force")
			}
		}
		f.mu.Unlock()
	}
	return f.current.Load().AuthenticateToken(ctx, token)
}

// read reports each faulty state of the file once.
func (f *issuersFile) read() error {
	last := f.current.Load()
	text, err := readText(f.path)
	f.lastRead = time.Now()
	if last != nil && bytes.Equal(text, f.text) {
		return nil
	}
	f.text = text
	if err != nil {
		return err
	}
	config, err := decodeConfig[*apiserverapi.AuthenticationConfiguration](text)
	if err != nil {
		return err
	}
	if last != nil && !reflect.DeepEqual(config.Anonymous, last.anonymous) {
		return errors.New("a change of the field anonymous needs a restart")
	}
	started, err := startIssuers(f.running, config, oidc.AllValidSigningAlgorithms(), f.ownIssuer)
	if err != nil {
		return err
	}
	f.current.Store(started)
	if last != nil {
		time.AfterFunc(handOver, last.stop)
	}
	return nil
}
