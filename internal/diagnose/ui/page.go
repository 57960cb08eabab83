package ui

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
)

//go:embed page
var pageFiles embed.FS

// scripts are joined in this order.
var scripts = []string{"basics.js", "freshness.js", "lines.js", "tree.js", "trace.js", "panel.js", "controllers.js", "main.js"}

func joined(names ...string) string {
	var all strings.Builder
	for _, name := range names {
		content, err := pageFiles.ReadFile("page/" + name)
		if err != nil {
			panic(err)
		}
		all.Write(content)
	}
	// A browser normalizes line ends in the same way before it checks the digests.
	return strings.ReplaceAll(all.String(), "\r\n", "\n")
}

func digest(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// page serves the web UI as one HTML document. Its content security policy lets the browser run no other script,
// fetch from no other origin, and make no markup from a string.
func page() http.HandlerFunc {
	style, script := joined("style.css"), joined(scripts...)
	document := strings.NewReplacer("/* style */", style, "/* script */", script).Replace(joined("index.html"))
	policy := fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
		digest(style), digest(script))
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		_, _ = io.WriteString(w, document) // The browser may have disconnected.
	}
}
