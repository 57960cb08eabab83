package serverflags

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
)

const (
	oidcPrefix = "oidc-"
	oidcIssuer = "oidc-issuer-url"
)

// oidcFlags are the short way to name one issuer of JWTs.
type oidcFlags struct {
	issuer, clientID, caFile      string
	usernameClaim, usernamePrefix string
	groupsClaim, groupsPrefix     string
	algorithms, requiredClaims    []string
}

func (o *oidcFlags) declare(set *pflag.FlagSet) {
	set.StringVar(&o.issuer, oidcIssuer, "", "HTTPS `URL` of an OpenID provider whose ID tokens are accepted")
	set.StringVar(&o.clientID, "oidc-client-id", "", "`audience` that those tokens must have")
	set.StringVar(&o.caFile, "oidc-ca-file", "", "`file` with the authorities that certify the provider (default the system's)")
	set.StringVar(&o.usernameClaim, "oidc-username-claim", "sub", "`claim` that has the user's name")
	set.StringVar(&o.usernamePrefix, "oidc-username-prefix", "",
		"`text` to put before that name, or - for none (default the URL and #, unless the claim is email)")
	set.StringVar(&o.groupsClaim, "oidc-groups-claim", "", "`claim` that has the user's groups")
	set.StringVar(&o.groupsPrefix, "oidc-groups-prefix", "", "`text` to put before each group")
	set.StringSliceVar(&o.algorithms, "oidc-signing-algs", []string{"RS256"}, "`list` of the accepted signature algorithms")
	set.StringArrayVar(&o.requiredClaims, "oidc-required-claim", nil, "`claim=value` that tokens must have; can be repeated")
}

// givenOIDCFlag returns the name of one of these flags that has been given a value, or "".
func givenOIDCFlag(set *pflag.FlagSet) (name string) {
	set.VisitAll(func(flag *pflag.Flag) {
		if name == "" && flag.Changed && strings.HasPrefix(flag.Name, oidcPrefix) && flag.Value.String() != "" {
			name = flag.Name
		}
	})
	return name
}

// config returns what the flags stand for.
func (o *oidcFlags) config() (*apiserverapi.AuthenticationConfiguration, error) {
	if o.issuer == "" || o.clientID == "" {
		return nil, errors.New("it needs both --oidc-issuer-url and --oidc-client-id")
	}
	jwt := apiserverapi.JWTAuthenticator{Issuer: apiserverapi.Issuer{URL: o.issuer, Audiences: []string{o.clientID}}}
	if o.caFile != "" {
		text, err := readText(o.caFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read --oidc-ca-file: %w", err)
		}
		jwt.Issuer.CertificateAuthority = string(text)
	}
	claim, prefix := cmp.Or(o.usernameClaim, "sub"), o.usernamePrefix
	if prefix == "-" {
		prefix = ""
	} else if prefix == "" && claim != "email" {
		prefix = o.issuer + "#"
	}
	jwt.ClaimMappings.Username = apiserverapi.PrefixedClaimOrExpression{Claim: claim, Prefix: &prefix}
	if o.groupsClaim != "" {
		jwt.ClaimMappings.Groups = apiserverapi.PrefixedClaimOrExpression{Claim: o.groupsClaim, Prefix: &o.groupsPrefix}
	}
	for _, required := range o.requiredClaims {
		claim, value, found := strings.Cut(required, "=")
		if required == "" {
			continue
		} else if !found {
			return nil, fmt.Errorf("--oidc-required-claim is %q: give CLAIM=VALUE", required)
		}
		jwt.ClaimValidationRules = append(jwt.ClaimValidationRules,
			apiserverapi.ClaimValidationRule{Claim: strings.TrimSpace(claim), RequiredValue: strings.TrimSpace(value)})
	}
	return &apiserverapi.AuthenticationConfiguration{JWT: []apiserverapi.JWTAuthenticator{jwt}}, nil
}
