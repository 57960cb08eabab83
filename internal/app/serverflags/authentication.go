package serverflags

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/cache"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/util/webhook"
	tokenwebhook "k8s.io/apiserver/plugin/pkg/authenticator/token/webhook"

	"github.com/setpoint/setpoint/internal/apiserver/auth/token"
	"github.com/setpoint/setpoint/internal/app/cluster"
)

const (
	anonymousAuth        = "anonymous-auth"
	tokenAuthFile        = "token-auth-file"
	authenticationConfig = "authentication-config"
	webhookConfigFile    = "authentication-token-webhook-config-file"
)

type authenticationFlags struct {
	// anonymous is a string, so that an empty value can drop what a folder remembers.
	anonymous  string
	tokenFile  string
	configFile string
	audiences  []string
	oidc       oidcFlags

	webhookFile, webhookVersion string
	webhookTTL                  time.Duration
}

func (a *authenticationFlags) declare(set *pflag.FlagSet) {
	set.StringVar(&a.anonymous, anonymousAuth, "",
		"`bool`: true lets requests without credentials go on to authorization, and false refuses even health checks")
	set.Lookup(anonymousAuth).NoOptDefVal = "true"
	set.StringVar(&a.tokenFile, tokenAuthFile, "", "CSV `file` of bearer tokens, each with a user name, a UID and groups")
	set.StringVar(&a.configFile, authenticationConfig, "", "`file` that names issuers of JWTs, and paths for anonymous requests")
	a.oidc.declare(set)
	set.StringSliceVar(&a.audiences, "api-audiences", nil, "`list` of the server's names in tokens (default their issuer)")
	set.StringVar(&a.webhookFile, webhookConfigFile, "", "kubeconfig `file` that names a server to review bearer tokens")
	set.StringVar(&a.webhookVersion, "authentication-token-webhook-version", "v1beta1", "`version` of those reviews")
	set.DurationVar(&a.webhookTTL, "authentication-token-webhook-cache-ttl", 2*time.Minute, "how long their results hold")
}

func (f *Flags) applyAuthentication(ctx context.Context, opts *cluster.Options) error {
	given, security := &f.authentication, &opts.Security
	security.Audiences = given.audiences
	if given.anonymous != "" || f.AsUpstream {
		enabled, err := strconv.ParseBool(cmp.Or(given.anonymous, "true"))
		if err != nil {
			return f.blame(anonymousAuth, fmt.Errorf("%q is neither true nor false", given.anonymous))
		}
		security.Anonymous = &apiserverapi.AnonymousAuthConfig{Enabled: enabled}
	}
	if given.tokenFile != "" {
		tokens, err := readTokenFile(given.tokenFile)
		if err != nil {
			return f.blame(tokenAuthFile, err)
		}
		addTokens(opts, tokens)
	}
	if err := f.applyIssuers(ctx, opts); err != nil {
		return err
	}
	if given.webhookFile != "" {
		tokens, err := given.newWebhook(audiencesOf(opts))
		if err != nil {
			return f.blame(webhookConfigFile, err)
		}
		security.Tokens = append(security.Tokens, tokens)
	}
	return nil
}

// readTokenFile is not the library's, which takes a byte order mark or a blank for part of a token or a group. No error
// quotes the file.
func readTokenFile(path string) (authenticator.Token, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	var lines bytes.Buffer
	for line := range bytes.Lines(text) {
		lines.Write(bytes.TrimSpace(line))
		lines.WriteByte('\n')
	}
	reader := csv.NewReader(&lines)
	reader.FieldsPerRecord, reader.TrimLeadingSpace = -1, true
	users := map[string]*user.DefaultInfo{}
	for {
		fields, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return tokenfile.New(users), nil
		} else if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		switch {
		case len(fields) < 3 || fields[0] == "" || fields[1] == "":
			return nil, fmt.Errorf("line %d must have a token, a user name and a UID", line)
		case len(fields) > 4:
			return nil, fmt.Errorf(`line %d has more than four fields: put its groups in quotes, as in "dev,ops"`, line)
		case users[fields[0]] != nil:
			return nil, fmt.Errorf("line %d repeats the token of an earlier line", line)
		}
		owner := &user.DefaultInfo{Name: fields[1], UID: fields[2]}
		if len(fields) == 4 && fields[3] != "" {
			for group := range strings.SplitSeq(fields[3], ",") {
				owner.Groups = append(owner.Groups, strings.TrimSpace(group))
			}
		}
		users[fields[0]] = owner
	}
}

func (a *authenticationFlags) newWebhook(own authenticator.Audiences) (authenticator.Token, error) {
	config, err := webhook.LoadKubeconfig(a.webhookFile, nil)
	if err != nil {
		return nil, err
	}
	reviews, err := tokenwebhook.New(config, a.webhookVersion, own, *tokenwebhook.DefaultRetryBackoff())
	if err != nil {
		return nil, err
	}
	cached := cache.New(reviews, false, a.webhookTTL, a.webhookTTL)
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		if _, named := authenticator.AudiencesFrom(ctx); !named { // Only a TokenReview names others.
			ctx = authenticator.WithAudiences(ctx, own)
		}
		return cached.AuthenticateToken(ctx, token)
	}), nil
}

func issuerOf(opts *cluster.Options) string {
	return cmp.Or(opts.Credentials.Issuer, token.InClusterURL)
}

// audiencesOf returns the server's own audiences. A token that knows nothing of audiences counts for those.
func audiencesOf(opts *cluster.Options) authenticator.Audiences {
	if len(opts.Security.Audiences) > 0 {
		return opts.Security.Audiences
	}
	return authenticator.Audiences{issuerOf(opts)}
}

func addTokens(opts *cluster.Options, tokens authenticator.Token) {
	opts.Security.Tokens = append(opts.Security.Tokens, authenticator.WrapAudienceAgnosticToken(audiencesOf(opts), tokens))
}
