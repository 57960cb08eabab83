package pki

// FrontProxyUser is the name under which the API server calls aggregated servers.
const FrontProxyUser = "front-proxy-client"

// A FrontProxy holds the credentials with which the API server proves to aggregated servers that it speaks for its
// users. It has a CA of its own, so that no user's certificate is accepted in its place.
type FrontProxy struct {
	Client       KeyPair
	AuthorityPEM []byte
}

// NewFrontProxyAuthority returns a new authority in the form that LoadFrontProxy reads.
func NewFrontProxyAuthority() ([]byte, error) { return newAuthority("setpoint-front-proxy-ca") }

// LoadFrontProxy reads the authority, and issues a client certificate from it.
func LoadFrontProxy(text []byte) (FrontProxy, error) {
	authority, err := LoadAuthority(text)
	if err != nil {
		return FrontProxy{}, err
	}
	client, err := authority.Client(FrontProxyUser)
	return FrontProxy{client, authority.CertificatePEM()}, err
}
