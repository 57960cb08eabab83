version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - {pkg: k8s.io/kubernetes, desc: it cannot be imported without replace directives}
            - {pkg: k8s.io/client-go/kubernetes/fake, desc: tests use real clusters}
            - {pkg: k8s.io/client-go/dynamic/fake, desc: tests use real clusters}
            - {pkg: k8s.io/utils/clock, desc: "use package time, which synctest makes virtual"}
        kubectl-stays-in-the-command:
          files: ["!**/cmd/**", "!**/internal/app/kubectl/**", "!$test"]
          deny:
            - {pkg: k8s.io/kubectl, desc: importers of the library must not have to compile kubectl}
        the-web-ui-stays-in-the-command:
          files: ["!**/cmd/**"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/diagnose/ui, desc: importers of the library must not have to compile the web UI}
        the-agent-stays-in-the-command:
          files: ["!**/cmd/**", "!**/internal/node/cri/**"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/node/cri, desc: importers of the library must not have to compile the CRI client}
            - {pkg: k8s.io/cri-, desc: importers of the library must not have to compile the CRI client}

        # The layers. Of this module, each may import only what it lists.
        base:
          list-mode: lax
          files: ["**/internal/base/**", "!$test"]
          deny: &module
            - {pkg: github.com/setpoint/setpoint, desc: docs/architecture.md has the import rules}
          allow:
            - github.com/setpoint/setpoint/internal/base
        api:
          list-mode: lax
          files: ["**/internal/api/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
        storage:
          list-mode: lax
          files: ["**/internal/storage/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/storage
        apiserver:
          list-mode: lax
          files: ["**/internal/apiserver/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/storage
            - github.com/setpoint/setpoint/internal/apiserver
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "**/control/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
        # Controllers meet only in the objects that they write, and in what is shared.
        controllers:
          list-mode: lax
          files: ["**/internal/controllers/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
            - github.com/setpoint/setpoint/control
            - github.com/setpoint/setpoint/internal/controllers/shared
        scheduler:
          list-mode: lax
          files: ["**/internal/scheduler/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
            - github.com/setpoint/setpoint/control
            - github.com/setpoint/setpoint/internal/controllers/shared/kinds
            - github.com/setpoint/setpoint/internal/scheduler
        node:
          list-mode: lax
          files: ["**/internal/node/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
            - github.com/setpoint/setpoint/control
            - github.com/setpoint/setpoint/internal/controllers/shared/kinds
            - github.com/setpoint/setpoint/internal/node
        diagnose:
          list-mode: lax
          files: ["**/internal/diagnose/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
            - github.com/setpoint/setpoint/control
            - github.com/setpoint/setpoint/internal/controllers
            - github.com/setpoint/setpoint/internal/diagnose
        # Only this layer knows both the server and its clients.
        app:
          list-mode: lax
          files: ["**/internal/app/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
            - github.com/setpoint/setpoint/control
            - github.com/setpoint/setpoint/internal/storage
            - github.com/setpoint/setpoint/internal/apiserver
            - github.com/setpoint/setpoint/internal/controllers
            - github.com/setpoint/setpoint/internal/scheduler
            - github.com/setpoint/setpoint/internal/node
            - github.com/setpoint/setpoint/internal/diagnose
            - github.com/setpoint/setpoint/internal/app
        testkit:
          list-mode: lax
          files: ["**/internal/testkit/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/internal/base
            - github.com/setpoint/setpoint/internal/api
            - github.com/setpoint/setpoint/internal/engine
            - github.com/setpoint/setpoint/control
            - github.com/setpoint/setpoint/internal/apiserver$
            - github.com/setpoint/setpoint/internal/node/simulated
            - github.com/setpoint/setpoint/internal/testkit
        # They show what an outsider can do.
        examples:
          list-mode: lax
          files: ["**/examples/**", "!$test"]
          deny: *module
          allow:
            - github.com/setpoint/setpoint/control
        # A new folder may import nothing of this module until it has a rule above.
        unlisted:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/base/**"
            - "!**/internal/api/**"
            - "!**/internal/storage/**"
            - "!**/internal/apiserver/**"
            - "!**/internal/engine/**"
            - "!**/internal/controllers/**"
            - "!**/internal/scheduler/**"
            - "!**/internal/node/**"
            - "!**/internal/diagnose/**"
            - "!**/internal/app/**"
            - "!**/internal/testkit/**"
            - "!**/internal/testonly/**"
          deny: *module
        testonly:
          files: ["!**/internal/testonly/**", "!**/bench/**", "!$test"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/testonly, desc: it is only for tests and benchmarks}

        # These packages are pure: what they return depends only on their arguments. depguard sees only imports, so a test in
        # test/properties reads this same list, and checks for clocks and goroutines.
        pure:
          files:
            - "**/internal/api/clusternet/**"
            - "**/internal/api/devicestate/**"
            - "**/internal/api/jobstate/**"
            - "**/internal/api/legacytoken/**"
            - "**/internal/api/poddefaults/**"
            - "**/internal/api/podrefs/**"
            - "**/internal/api/podstate/**"
            - "**/internal/api/quota/**"
            - "**/internal/api/volumestate/**"
            - "**/internal/base/backoff/**"
            - "**/internal/controllers/**"
            - "**/internal/node/admit/**"
            - "**/internal/node/cri/lifecycle/**"
            - "**/internal/node/cri/translate/**"
            - "**/internal/node/podstatus/**"
            - "**/internal/node/simulated/secretmakers/**"
            - "**/internal/scheduler/placement/**"
            - "!$test"
          deny:
            - {pkg: k8s.io/client-go, desc: a plan reads the View and returns writes}
            - {pkg: net/http, desc: a plan makes no requests}
            - {pkg: os, desc: a plan has no effects}
            - {pkg: context, desc: a plan does not block}
            - {pkg: sync, desc: a plan has no goroutines}
            - {pkg: golang.org/x/sync, desc: a plan has no goroutines}
            - {pkg: math/rand, desc: a plan depends only on its arguments}
            - {pkg: k8s.io/apimachinery/pkg/util/wait, desc: ask View.Reached}
    misspell:
      ignore-rules: [creater] # a field of k8s.io/apiserver
    revive:
      enable-default-rules: true
      rules:
        - {name: redefines-builtin-id, disabled: true} # old and new are the natural names of two versions
    forbidigo:
      forbid:
        - {pattern: '^time\.Sleep$', msg: "wait for the event, or advance virtual time"}
  exclusions:
    presets: [std-error-handling]
    # Findings are excused here, and not by comments in the code. The linter caches a finding with the path of the
    # clone that it was made in, and cannot read such a comment once that clone is gone.
    rules:
      - {path: zz_generated, text: '.'}
      - {path: internal/testonly/clustertest/, linters: [forbidigo]} # where virtual time is advanced
      - {path: internal/storage/datadir/lock\.go, linters: [forbidigo]} # a blocking lock would wait for a cluster too
      - {path: internal/storage/store/free_unix\.go, linters: [unconvert]} # the types differ between systems
      - {path: internal/api/quantity/json\.go, text: appendAssign} # siblings reuse the array
      - {path: internal/apiserver/extension/proxy\.go, text: 'comparing with !='} # the value of a panic
      - {path: internal/apiserver/extension/custom_test\.go, text: empty-block} # only the end of a watch matters
      - {path: (certificate/signers|core/pod_streams)\.go, text: ST1005|error-strings} # upstream's messages
      - {linters: [staticcheck], text: 'SA1019: typed\.AsTypedUnvalidated '} # the check is half the cost
      # These are deprecated, and still part of the API.
      - {linters: [staticcheck], text: 'SA1019: (corev1\.Endpoint(s|Subset)|\S+\.(OrphanDependents|KubeProxyVersion)) '}
      - {path: internal/apiserver/resources/, text: SA1019}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
