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
    - nolintlint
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
        the-page-stays-in-the-command:
          files: ["!**/cmd/**"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/diagnose/ui, desc: importers of the library must not have to compile the page}
        the-agent-stays-in-the-command:
          files: ["!**/cmd/**", "!**/internal/node/cri/**"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/node/cri, desc: importers of the library must not have to compile the CRI client}
            - {pkg: k8s.io/cri-, desc: importers of the library must not have to compile the CRI client}
        server:
          files: ["**/internal/storage/store/**", "**/internal/apiserver/registry/**", "**/internal/apiserver/resources/**", "**/internal/apiserver/**", "**/internal/apiserver/admission/**", "**/internal/apiserver/auth/**", "**/internal/apiserver/extension/**", "!$test"]
          deny:
            - {pkg: github.com/setpoint/setpoint/control, desc: the server knows no controller}
            - {pkg: github.com/setpoint/setpoint/internal/controllers, desc: the server knows no controller}
            - {pkg: github.com/setpoint/setpoint/internal/scheduler, desc: the server knows no scheduler}
            - {pkg: github.com/setpoint/setpoint/internal/node, desc: the server knows no node agent}
        clients-of-the-server:
          files: ["**/control/**", "**/internal/controllers/**", "**/internal/scheduler/**", "**/internal/node/**", "!$test"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/storage/store, desc: go through the API}
            - {pkg: github.com/setpoint/setpoint/internal/apiserver, desc: go through the API}
            - {pkg: github.com/setpoint/setpoint/internal/apiserver/registry, desc: go through the API}
            - {pkg: github.com/setpoint/setpoint/internal/apiserver/resources, desc: go through the API}
            - {pkg: github.com/setpoint/setpoint/internal/controllers, desc: controllers meet only in the objects that they write}
        scheduler:
          files: ["**/control/**", "**/internal/controllers/**", "**/internal/node/**", "!$test"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/scheduler, desc: only the cluster's wiring knows the scheduler}
        nodes:
          files: ["**/control/**", "**/internal/controllers/**", "**/internal/scheduler/**", "!$test"]
          deny:
            - {pkg: github.com/setpoint/setpoint/internal/node, desc: only the cluster's wiring knows the nodes}
        # depguard sees only imports. The clock in package time, and the go statement, are checked
        # by the test in internal/controllers.
        plans:
          files: ["**/internal/controllers/**", "**/internal/api/podstate/**", "**/internal/api/volumestate/**", "**/internal/api/jobstate/**", "**/internal/controllers/shared/podcontrol/**", "**/internal/controllers/shared/history/**", "**/internal/api/quota/**", "**/internal/node/cri/lifecycle/**", "**/internal/node/cri/translate/**", "**/internal/node/admit/**", "!$test"]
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
    rules:
      - {path: internal/testonly/clustertest/, linters: [forbidigo]} # where virtual time is advanced
      - {linters: [staticcheck], text: 'SA1019: corev1\.Endpoint(s|Subset) '} # deprecated, and still served

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
