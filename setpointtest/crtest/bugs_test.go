package crtest_test

import (
	"regexp"
	"testing"

	"github.com/setpoint/setpoint/internal/testonly/expectfail"
	"github.com/setpoint/setpoint/setpointtest"
	"github.com/setpoint/setpoint/setpointtest/crtest"
)

const aWidget = `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}`

// sweep is the scenario that every variant of the operator is tested with. It asserts nothing of its own.
func sweep(t *testing.T, planted bug) {
	setpointtest.Options{Nodes: new(0)}.Sweep(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.Apply("testdata/config")
		if planted == lacksRule {
			c.Patch("clusterrole/widgets",
				`rules: [{apiGroups: [example.com], resources: ["*"], verbs: ["*"]},
				{apiGroups: [""], resources: [configmaps], verbs: ["*"]}]`)
		}
		operator := widgets{bug: planted, cloud: &cloud{disks: map[string]string{}}}
		c.CompareOutside("disks", operator.cloud.list)
		crtest.Start(c, crtest.Options{As: "widget-system/widgets", Setup: operator.setup})
		c.ApplyYAML(aWidget)
	})
}

func TestTheCorrectOperatorPasses(t *testing.T) {
	t.Parallel()
	sweep(t, correct)
}

func TestPlantedBugsAreFoundAndNamed(t *testing.T) {
	t.Parallel()
	const operator = "system:serviceaccount:widget-system:widgets"
	for planted, patterns := range map[bug][]string{
		notIdempotent: {
			`fails with a crash after create secrets number 1`, `widget default/a keeps failing: secrets "a" already exists`,
		},
		trustsCache: {`fails with a stale cache of configmaps`, `default/configmaps/a-\*: found \d+, want 1`},
		leaks: {
			`fails with a crash before update widgets/status number 2`, `outside the cluster: disks/\*: found 2, want 1`,
		},
		loops: {`hot loop.*` + operator + ` changed default/widgets.example.com/a: status.checkedAt from`},
		lacksRule: {
			operator + ` lacks this RBAC rule in the namespace default: \{apiGroups: \[""\], resources: \[secrets\], verbs: \[create\]\}`,
		},
	} {
		t.Run(string(planted), func(t *testing.T) {
			t.Parallel()
			printed := expectfail.Test(t, func(t *testing.T) { sweep(t, planted) }, patterns...)
			if planted == leaks {
				replay := regexp.MustCompile(`SETPOINT_SEED=1 go test -run '(.+)'`).FindStringSubmatch(printed)
				if replay == nil {
					t.Fatal("no command to replay it was printed")
				}
				expectfail.Replay(t, replay[1], patterns...)
			}
		})
	}
}
