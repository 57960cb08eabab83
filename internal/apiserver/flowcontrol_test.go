package apiserver_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	flowclient "k8s.io/client-go/kubernetes/typed/flowcontrol/v1"
)

const (
	flowSchemas = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
	flowLevels  = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations"
)

func (l *listening) flowControl() flowclient.FlowcontrolV1Interface {
	admin := &user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup}}
	return kubernetes.NewForConfigOrDie(l.InProcess(admin)).FlowcontrolV1()
}

// sendEverybodyTo gives all requests to a level, with the best precedence that anybody can write.
func (l *listening) sendEverybodyTo(level string) {
	l.create(flowSchemas, `{"metadata":{"name":"everybody"},"spec":{"matchingPrecedence":2,
		"priorityLevelConfiguration":{"name":"`+level+`"},"rules":[{"subjects":[{"kind":"Group","group":{"name":"*"}}],
		"resourceRules":[{"verbs":["*"],"apiGroups":["*"],"resources":["*"],"namespaces":["*"],"clusterScope":true}]}]}}`)
}

// Each request of the flood takes 30 s. One share gives a level 3 of the 600 seats.
func TestAPriorityLevelLimitsAFloodAndHoldsUpNobodyElse(t *testing.T) {
	const floodSize, reject = 12, `"limitResponse":{"type":"Reject"}`
	slow := call{http.MethodPost, inDefault + "/secrets?dryRun=All", `{"metadata":{"name":"slow"}}`}
	quick := call{http.MethodPost, inDefault + "/configmaps?dryRun=All", `{"metadata":{"name":"quick"}}`}
	synctest.Test(t, func(t *testing.T) {
		l := listen(t)
		l.grantAllToStaff()
		l.slowDownSecrets()
		l.sendEverybodyTo("tight")
		for limited, want := range map[string]map[string]int{
			`"nominalConcurrencyShares":1,"borrowingLimitPercent":0,` + reject:   {"201 after 30s": 3, "429 after 0s": 9},
			`"nominalConcurrencyShares":1,"borrowingLimitPercent":100,` + reject: {"201 after 30s": 6, "429 after 0s": 6},
			`"nominalConcurrencyShares":0,"borrowingLimitPercent":0,` + reject:   {"201 after 30s": 1, "429 after 0s": 11},
			`"nominalConcurrencyShares":1,` + reject:                             {"201 after 30s": 12},
			`"nominalConcurrencyShares":1,"borrowingLimitPercent":0,"limitResponse":{"type":"Queue",
				"queuing":{"handSize":2,"queueLengthLimit":2}}`: {"201 after 30s": 3, "429 after 15s": 4, "429 after 0s": 5},
		} {
			l.create(flowLevels, `{"metadata":{"name":"tight"},"spec":{"type":"Limited","limited":{`+limited+`}}}`)
			outcomes, began := make(chan string, floodSize), time.Now()
			var flooding sync.WaitGroup
			for range floodSize {
				flooding.Go(func() { outcomes <- fmt.Sprint(l.send(slow, "mallory", "staff"), " after ", time.Since(began)) })
			}
			synctest.Wait()
			l.wantServedAtOnce(limited, quick, "ann", "staff")
			l.wantServedAtOnce(limited, quick, "root", user.SystemPrivilegedGroup)
			flooding.Wait()
			got := map[string]int{}
			for range floodSize {
				got[<-outcomes]++
			}
			if !maps.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", limited, got, want)
			}
			must(t, l.flowControl().PriorityLevelConfigurations().Delete(t.Context(), "tight", metav1.DeleteOptions{}))
		}
	})
}

func TestFlowControlKeepsItsObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ctx := listen(t), t.Context()
		schemas := l.flowControl().FlowSchemas()
		get := func(name string) *flowcontrolv1.FlowSchema {
			synctest.Wait()
			schema, err := schemas.Get(ctx, name, metav1.GetOptions{})
			must(t, err)
			return schema
		}
		wantMatch := func(name string, dangling flowcontrolv1.ConditionStatus) {
			t.Helper()
			if got := get("everybody").Status.Conditions; len(got) != 1 || got[0].Status != dangling {
				t.Errorf("the conditions are %v, want Dangling=%s", got, dangling)
			}
			forbidden := call{http.MethodGet, inDefault + "/pods", ""}.request(ctx, strings.NewReader(""))
			response, err := l.InProcess(&user.DefaultInfo{Name: "ann"}).Transport.RoundTrip(forbidden)
			must(t, err)
			must(t, response.Body.Close())
			if got := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID); got != string(get(name).UID) {
				t.Errorf("the header has %q, want the UID of %s", got, name)
			}
		}
		l.sendEverybodyTo("later")
		wantMatch("global-default", flowcontrolv1.ConditionTrue)
		l.create(flowLevels, `{"metadata":{"name":"later"},"spec":{"type":"Limited","limited":{"limitResponse":{"type":"Reject"}}}}`)
		wantMatch("everybody", flowcontrolv1.ConditionFalse)

		patch := func(name, text string) error {
			_, err := schemas.Patch(ctx, name, types.MergePatchType, []byte(text), metav1.PatchOptions{})
			return err
		}
		const change = `"spec":{"matchingPrecedence":7}}`
		if patch("catch-all", "{"+change) == nil || patch("everybody", `{"spec":{"matchingPrecedence":1}}`) == nil {
			t.Error("a mandatory FlowSchema was changed or overtaken")
		}
		must(t, patch("probes", "{"+change))
		must(t, patch("service-accounts", `{"metadata":{"annotations":{"apf.kubernetes.io/autoupdate-spec":"false"}},`+change))
		must(t, schemas.Delete(ctx, "exempt", metav1.DeleteOptions{}))
		get("exempt")
		must(t, schemas.Delete(ctx, "system-nodes", metav1.DeleteOptions{}))
		advance(time.Minute)
		for name, want := range map[string]int32{"probes": 2, "service-accounts": 7, "system-nodes": 500} {
			if got := get(name).Spec.MatchingPrecedence; got != want {
				t.Errorf("%s has the precedence %d, want %d", name, got, want)
			}
		}
	})
}
