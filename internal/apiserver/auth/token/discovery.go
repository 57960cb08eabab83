package token

import (
	"encoding/base64"
	"encoding/json"
	"net/http"

	"github.com/golang-jwt/jwt/v5"
)

// The paths at which others learn how to check a token by themselves.
const (
	ConfigurationPath = "/.well-known/openid-configuration"
	KeysPath          = "/openid/v1/jwks"
)

// Configuration serves the OpenID provider metadata of a server at HOST:PORT, or at "" if it has no socket.
func (i *Issuer) Configuration(address string) http.Handler {
	server := InClusterURL
	if address != "" {
		server = "https://" + address
	}
	return document("application/json", struct {
		Issuer        string   `json:"issuer"`
		Keys          string   `json:"jwks_uri"`
		ResponseTypes []string `json:"response_types_supported"`
		SubjectTypes  []string `json:"subject_types_supported"`
		Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	}{i.url, server + KeysPath, []string{"id_token"}, []string{"public"}, []string{jwt.SigningMethodES256.Name}})
}

// Keys serves the public key as a JSON Web Key Set.
func (i *Issuer) Keys() (http.Handler, error) {
	point, err := i.key.PublicKey.Bytes() // a byte for the format, then x and y
	if err != nil {
		return nil, err
	}
	const coordinateBytes = 32
	x, y := point[1:1+coordinateBytes], point[1+coordinateBytes:]
	return document("application/jwk-set+json", map[string][]map[string]string{"keys": {{
		"use": "sig", "kty": "EC", "crv": "P-256", "alg": jwt.SigningMethodES256.Name, "kid": i.keyID,
		"x": base64.RawURLEncoding.EncodeToString(x), "y": base64.RawURLEncoding.EncodeToString(y),
	}}}), nil
}

func document[T any](contentType string, content T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "public, max-age=3600")
		_ = json.NewEncoder(w).Encode(content) // fails only if the client has gone
	})
}
