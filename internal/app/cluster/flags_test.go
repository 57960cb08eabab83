//go:build unix

package cluster_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/app/serverflags"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/datadir"
)

func fileWith(t *testing.T, text string) string {
	if strings.HasPrefix(text, "{") {
		text = "---\n" + text // or the libraries would take it for JSON
	}
	path := filepath.Join(t.TempDir(), "file")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// tryWithFlags starts a cluster as `setpoint up` would.
func tryWithFlags(t *testing.T, opts cluster.Options, args ...string) (*cluster.Cluster, error) {
	flags := serverflags.New("")
	must(0, flags.Set.Parse(args))
	if opts.DataDir != "" {
		must(flags.Restore(must(datadir.ReadFlags(opts.DataDir))))
	}
	if opts.Controllers == nil {
		opts.Controllers = []string{"none"}
	}
	if err := flags.Apply(t.Context(), &opts); err != nil {
		return nil, err
	}
	c, err := cluster.Start(t.Context(), opts)
	if err == nil {
		t.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

func withFlags(t *testing.T, opts cluster.Options, args ...string) *cluster.Cluster {
	t.Helper()
	c, err := tryWithFlags(t, opts, args...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// ask returns the status and the body. It posts if there is a body.
func ask(config *rest.Config, path, body string) string {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req := must(http.NewRequest(method, config.Host+path, strings.NewReader(body)))
	req.Header.Set("Content-Type", "application/yaml")
	response, err := must(rest.HTTPClientFor(config)).Do(req)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", string(must(io.ReadAll(response.Body))))
}

func wantIn(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got %.600v, want %q in it", fmt.Sprint(got), want)
	}
}

func whoIs(c *cluster.Cluster, token string) string {
	return ask(c.WithToken(token), "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}")
}

func TestAnonymousRequestsAndStaticTokens(t *testing.T) {
	onlyLive := fileWith(t, `{apiVersion: apiserver.config.k8s.io/v1, kind: AuthenticationConfiguration,
  anonymous: {enabled: true, conditions: [{path: /livez}]}}`)
	tokens := "--token-auth-file=" + fileWith(t, "\ufefffirst,ann,1,\"dev, ops\" \r\n\r\nsecond,bob,2\r\n")
	for flag, want := range map[string]string{
		"--anonymous-auth=":                   "200 200 401",
		"--anonymous-auth":                    "200 200 403",
		"--anonymous-auth=false":              "401 401 401",
		"--authentication-config=" + onlyLive: "200 401 401",
	} {
		c := withFlags(t, cluster.Options{}, flag, tokens)
		var got []string
		for _, path := range []string{"/livez", "/version", "/api"} {
			got = append(got, ask(c.WithToken(""), path, "")[:3])
		}
		wantIn(t, flag+" "+strings.Join(got, " "), want)
		wantIn(t, whoIs(c, "first"), `"username":"ann","uid":"1","groups":["dev","ops","system:authenticated"]`)
		wantIn(t, whoIs(c, "third"), "401 ")
	}
}

func TestFlagsThatCannotWorkAreRefusedByName(t *testing.T) {
	plugin := func(entry string) string {
		return "--admission-control-config-file=" +
			fileWith(t, `{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: [`+entry+`]}`)
	}
	for flag, want := range map[string]string{
		"--token-auth-file=" + fileWith(t, "a,ann,1\nb,bob"):      "--token-auth-file: line 2 must have",
		"--token-auth-file=" + fileWith(t, "a,ann,1,dev,ops"):     "put its groups in quotes",
		"--anonymous-auth=no":                                     "neither true nor false",
		"--oidc-client-id=me":                                     "needs both",
		"--audit-log-path=-":                                      "nothing would be audited",
		"--encryption-provider-config=" + fileWith(t, "nonsense"): "--encryption-provider-config: ",
		plugin(`{name: EventRateLimit, configuration: {}}`):       `the plugin "EventRateLimit": only PodSecurity`,
		plugin(`{name: PodSecurity, path: missing}`):              "no such file",
	} {
		_, err := tryWithFlags(t, cluster.Options{}, flag)
		wantIn(t, err, want)
	}
}

func TestAnAuditPolicyWithAMisspeltConditionIsRefused(t *testing.T) {
	_, err := tryWithFlags(t, cluster.Options{}, "--audit-log-path=-", "--audit-policy-file",
		fileWith(t, `{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None, user: [robot]}, {level: Metadata}]}`))
	wantIn(t, err, `--audit-policy-file: strict decoding error: unknown field "rules[0].user"`)
}

func TestFilesReadAlikeHoweverTheyWereSaved(t *testing.T) {
	const config = "apiVersion: apiserver.config.k8s.io/v1\nkind: "
	for name, encode := range map[string]func(string) (string, error){
		"UTF-8":    unicode.UTF8BOM.NewEncoder().String,
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
		"UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String,
	} {
		t.Run(name, func(t *testing.T) {
			saved := func(text string) string {
				return fileWith(t, must(encode(strings.ReplaceAll(text+"\n", "\n", " \r\n"))))
			}
			log := filepath.Join(t.TempDir(), "audit.log")
			c := withFlags(t, cluster.Options{}, "--disable-admission-plugins=ServiceAccount",
				"--token-auth-file", saved("first,änn,1,dev\nsecond,bob,2"),
				"--authentication-config", saved(config+"AuthenticationConfiguration\nanonymous:\n  enabled: false"),
				"--audit-log-maxsize=0", "--audit-log-path", log,
				"--audit-policy-file", saved(`{"apiVersion": "audit.k8s.io/v1", "kind": "Policy",`+
					"\n\t"+`"rules": [{"level": "Metadata", "users": ["änn"]}]}`),
				"--encryption-provider-config", saved(config+"EncryptionConfiguration\nresources:\n- resources: [secrets]\n"+
					"  providers:\n  - secretbox:\n      keys:\n      - name: first\n        secret: "+
					base64.StdEncoding.EncodeToString(keyNamed("first"))),
				"--admission-control-config-file", saved(config+"AdmissionConfiguration\nplugins:\n- name: PodSecurity\n  path: "+
					saved("apiVersion: pod-security.admission.config.k8s.io/v1\nkind: PodSecurityConfiguration\n"+
						"defaults:\n  enforce: baseline")))
			wantIn(t, whoIs(c, "first"), `"username":"änn","uid":"1","groups":["dev","system:authenticated"]`)
			wantIn(t, ask(c.WithToken(""), "/livez", ""), "401 ")
			wantIn(t, string(must(os.ReadFile(log))), `"username":"änn"`)
			createSecret(t, c, "old")
			wantEncrypted(t, backUp(c))
			wantIn(t, ask(c.Config(), "/api/v1/namespaces/default/pods",
				`{metadata: {name: web}, spec: {hostPID: true, containers: [{name: web, image: nginx}]}}`), "violates PodSecurity")
		})
	}
}

func TestAPluginOfALaterVersionCannotBeEnabled(t *testing.T) {
	for plugin, versions := range map[string][2]string{
		"MutatingAdmissionPolicy": {"1.31", "1.32"}, "PodTopologyLabels": {"1.32", "1.33"},
		"NodeDeclaredFeatureValidator": {"1.34", "1.35"}, "PodResizeValidator": {"1.35", "1.36"},
	} {
		flag, last, first := "--enable-admission-plugins="+plugin, versions[0], versions[1]
		_, err := tryWithFlags(t, cluster.Options{Kubernetes: features.Config{Version: last}}, flag)
		wantIn(t, err, plugin+" cannot be enabled: Kubernetes "+last+" does not have it")
		withFlags(t, cluster.Options{Kubernetes: features.Config{Version: first}}, flag)
	}
}

// These are the flags of Kueue's and Karpenter's suites.
func TestTheGatesOfPublicSuitesStart(t *testing.T) {
	for _, config := range []features.Config{
		{Version: "1.31", Gates: map[string]bool{"MinDomainsInPodTopologySpread": true, "JobManagedBy": true}},
		{
			Version: "1.36", Gates: map[string]bool{"DynamicResourceAllocation": true},
			RuntimeConfig: map[string]bool{"resource.k8s.io/v1beta2": true},
		},
	} {
		withFlags(t, cluster.Options{Kubernetes: config})
	}
}

func TestTokensOfAnOpenIDProvider(t *testing.T) {
	t.Parallel()
	key, encode := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), base64.RawURLEncoding.EncodeToString
	provider := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		point := must(key.PublicKey.Bytes())
		w.Header().Set("Content-Type", "application/json")
		must(fmt.Fprintf(w, `{"issuer":"https://%s","jwks_uri":"https://%[1]s/keys",
			"keys":[{"kty":"EC","crv":"P-256","x":%q,"y":%q}]}`, req.Host, encode(point[1:33]), encode(point[33:])))
	}))
	defer provider.Close()
	authority := string(pki.EncodeCertificates(provider.Certificate()))
	tokenFor := func(audience string) string {
		return must(jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
			"iss": provider.URL, "aud": audience, "sub": "ann", "teams": []string{"dev"}, "exp": time.Now().Add(time.Hour).Unix(),
		}).SignedString(key))
	}

	c := withFlags(t, cluster.Options{}, "--oidc-issuer-url", provider.URL, "--oidc-client-id=me", "--oidc-signing-algs=ES256",
		"--oidc-ca-file", fileWith(t, authority), "--oidc-groups-claim=teams", "--oidc-groups-prefix=oidc:")
	wantIn(t, whoIs(c, tokenFor("me")), `"username":"`+provider.URL+`#ann","groups":["oidc:dev"`)
	wantIn(t, whoIs(c, tokenFor("another")), "401 ")

	config := fileWith(t, fmt.Sprintf(
		`{apiVersion: apiserver.config.k8s.io/v1beta1, kind: AuthenticationConfiguration, jwt: [{
  issuer: {url: %q, audiences: [me], certificateAuthority: %q}, claimMappings: {username: {expression: "claims.sub + '!'"}}}]}`,
		provider.URL, authority))
	c = withFlags(t, cluster.Options{}, "--authentication-config", config)
	wantIn(t, whoIs(c, tokenFor("me")), `"username":"ann!"`)
	must(0, os.WriteFile(config, bytes.Replace(must(os.ReadFile(config)), []byte("'!'"), []byte("'?'"), 1), 0o600))
	eventually(t, func() bool { return strings.Contains(whoIs(c, tokenFor("me")), `"username":"ann?"`) })
}

func TestAWebhookReviewsTokensForTheGivenAudiences(t *testing.T) {
	reviewer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		must(fmt.Fprintf(w, `{"apiVersion":"authentication.k8s.io/v1beta1","kind":"TokenReview",
			"status":{"authenticated":%t,"user":{"username":"ann"}}}`,
			strings.Contains(string(must(io.ReadAll(req.Body))), `"token":"good","audiences":["api"]`)))
	}))
	defer reviewer.Close()
	c := withFlags(t, cluster.Options{}, "--api-audiences=api", "--authentication-token-webhook-config-file", fileWith(t,
		`{apiVersion: v1, kind: Config, current-context: it, contexts: [{name: it, context: {cluster: it}}],
  clusters: [{name: it, cluster: {server: "`+reviewer.URL+`"}}]}`))
	wantIn(t, whoIs(c, "good"), `"username":"ann"`)
	wantIn(t, whoIs(c, "bad"), "401 ")

	const accounts = "/api/v1/namespaces/default/serviceaccounts"
	wantIn(t, ask(c.Config(), accounts, "{metadata: {name: robot}}"), "201 ")
	wantIn(t, ask(c.Config(), accounts+"/robot/token", "{}"), `"audiences":["api"]`)
}

func TestNoWriteEscapesTheAuditLog(t *testing.T) {
	log := filepath.Join(t.TempDir(), "audit.log")
	synctest.Test(t, func(t *testing.T) {
		c := withFlags(t, cluster.Options{Controllers: []string{"*"}, Nodes: 1}, "--audit-log-maxsize=0", "--audit-log-path", log,
			"--audit-policy-file", fileWith(t, `{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived],
  rules: [{level: None, resources: [{resources: [events]}]}, {level: Request}]}`))
		wantIn(t, ask(c.Config(), "/apis/apps/v1/namespaces/default/deployments", `{metadata: {name: web}, spec: {
  selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: nginx}]}}}}`), "201 ")
		<-time.After(10 * time.Second)
		typed := kubernetes.NewForConfigOrDie(c.Config()) // which sends protobuf, and so would take the fast path
		pod := must(typed.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})).Items[0]
		must(0, typed.CoreV1().Pods("default").Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
		whoIs(c, "wrong")
	})
	var got []string
	for line := range bytes.Lines(must(os.ReadFile(log))) {
		var event auditv1.Event
		must(0, json.Unmarshal(line, &event))
		if event.ObjectRef != nil {
			got = append(got, fmt.Sprint(event.User.Username, " ", event.Verb, " ",
				filepath.Join(event.ObjectRef.Resource, event.ObjectRef.Subresource), " ", event.ResponseStatus.Code,
				" ", event.RequestObject != nil))
		}
	}
	for _, want := range []string{
		"system:apiserver create clusterroles 201 false",
		"setpoint-admin create deployments 201 true",
		"system:serviceaccount:kube-system:replicaset-controller create pods 201 true",
		"create pods/binding 201 true",
		"update deployments/status 200 true",
		"setpoint-admin delete pods 200 true",
		" create selfsubjectreviews 401 false",
	} {
		if !slices.ContainsFunc(got, func(line string) bool { return strings.HasSuffix(line, want) }) {
			t.Errorf("the log lacks %q", want)
		}
	}
	if strings.Contains(fmt.Sprint(got), " events ") {
		t.Error("the log has Events, which the policy leaves out")
	}
}

func TestAdmissionPluginsAreConfigured(t *testing.T) {
	sent := make(chan string, 1)
	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		sent <- req.Header.Get("Authorization")
		w.WriteHeader(http.StatusForbidden)
	}))
	defer hook.Close()
	kubeconfig := fileWith(t, `{apiVersion: v1, kind: Config, users: [{name: "*", user: {token: for-hooks}}]}`)
	c := withFlags(t, cluster.Options{}, "--disable-admission-plugins=ServiceAccount", "--admission-control-config-file", fileWith(t, `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: PodSecurity
  configuration: {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration,
    defaults: {enforce: baseline}, exemptions: {namespaces: [kube-system]}}
- name: ResourceQuota
  configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: ResourceQuotaConfiguration, limitedResources: [{resource: pods,
    matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}]}
- name: ValidatingAdmissionWebhook
  configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: `+kubeconfig+`}
`))
	createPod := func(namespace, spec string) string {
		return ask(c.Config(), "/api/v1/namespaces/"+namespace+"/pods?dryRun=All",
			`{metadata: {name: web}, spec: {containers: [{name: web, image: nginx}], `+spec+`}}`)
	}
	const critical = "priorityClassName: system-node-critical"
	wantIn(t, createPod("default", ""), "201 ")
	wantIn(t, createPod("default", "hostPID: true"), "violates PodSecurity")
	wantIn(t, createPod("kube-system", "hostPID: true"), "201 ")
	wantIn(t, createPod("default", critical), "insufficient quota to match these scopes")
	wantIn(t, ask(c.Config(), "/api/v1/namespaces/default/resourcequotas", `{metadata: {name: critical}, spec: {hard: {pods: 1},
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}}}`), "201 ")
	wantIn(t, createPod("default", critical), "201 ")

	wantIn(t, ask(c.Config(), "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", fmt.Sprintf(
		`{metadata: {name: hook}, webhooks: [{name: hook.example.com, admissionReviewVersions: [v1], sideEffects: None,
  clientConfig: {url: %q, caBundle: %s}, rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}]}`,
		hook.URL, base64.StdEncoding.EncodeToString(pki.EncodeCertificates(hook.Certificate())))), "201 ")
	wantIn(t, createPod("default", ""), "failed calling webhook")
	close(sent)
	wantIn(t, <-sent, "Bearer for-hooks")
}

func TestAFolderRemembersItsFlagsUntilTheyAreDropped(t *testing.T) {
	opts, tokens := cluster.Options{DataDir: t.TempDir()}, fileWith(t, "first,ann,1")
	must(0, withFlags(t, opts, "--token-auth-file", tokens, "--anonymous-auth=false").Close())

	c := withFlags(t, opts)
	wantIn(t, whoIs(c, "first"), `"ann"`)
	wantIn(t, ask(c.WithToken(""), "/livez", ""), "401 ")
	must(0, c.Close())

	_, err := cluster.Start(t.Context(), opts)
	wantIn(t, err, "only 'setpoint up' can honour")
	must(0, os.Remove(tokens))
	_, err = tryWithFlags(t, opts)
	wantIn(t, err, "drop it with --token-auth-file=")

	must(0, withFlags(t, opts, "--token-auth-file=", "--anonymous-auth=").Close())
	if left := must(datadir.ReadFlags(opts.DataDir)); len(left) > 0 {
		t.Errorf("the folder still remembers %q", left)
	}
}
